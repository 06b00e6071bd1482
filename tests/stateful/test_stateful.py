"""Every feature at once, in any order. `checker.py` says what must hold.

For a long run, set STATEFUL_RUNS to the number of seeds, and STATEFUL_SEED to the first.
"""

import os
import re
from collections import Counter

import pytest

from moorage.engine.cycle import apply
from moorage.engine.cycle.group import making_room
from moorage.engine.state.holds import Holds
from moorage_plugins.dynamic_resources import DynamicResources
from moorage_plugins.high_availability import HighAvailability
from moorage_plugins.node_ports import NodePorts
from moorage_plugins.stable_scheduling.ties import Ties
from moorage_plugins.volume_binding import VolumeBinding
from tests.stateful.scenario import play, script, shortest_story

RUNS, FIRST = int(os.environ.get("STATEFUL_RUNS", "60")), int(os.environ.get("STATEFUL_SEED", "0"))
# How often an average run must reach each situation, lest the checks pass for want of anything to check.
REACHED = {
    "placements": 5,
    "gangs placed": 0.5,
    "preemptions": 1,
    "gang preemptions": 0.3,
    "evictions that paid off": 0.5,
    "budgets broken": 0.1,
    "nodes closed by a hold": 2,
    "seats": 0.2,
    "members evicted": 0.1,
    "rivals": 0.1,
    "bindings refused": 0.1,
    "extender calls": 0.2,
    "restarts": 0.5,
    "parked pods checked": 15,
}


def test_no_rule_is_broken_no_pod_is_stranded_and_nobody_is_evicted_in_vain():
    counts = Counter()
    for seed in range(FIRST, FIRST + RUNS):
        try:
            play(seed, script(seed), counts)
        except AssertionError as error:
            error.add_note(f"Seed {seed}, shortened:\n{shortest_story(seed)}")
            raise
    assert {name: counts[name] for name, least in REACHED.items() if counts[name] < least * RUNS} == {}


def plans_are_not_checked(patch):
    check = apply.check
    for module in (apply, making_room):
        patch.setattr(module, "check", lambda attempt, plan: plan if plan.holds else check(attempt, plan))


def holds_are_ignored(patch):
    patch.setattr(Holds, "_is_in", lambda *_: False)


def ports_are_not_vetted(patch):
    patch.setattr(NodePorts, "find_clashes", lambda *_: ())


def quorums_are_not_guarded(patch):
    patch.setattr(HighAvailability, "eviction_guards", lambda *_: ())


def a_node_that_is_gone_is_not_awaited(patch):
    patch.setattr(Ties, "grace_ends", lambda *_: None)


def a_hint_is_missing(patch):
    patch.setattr(NodePorts, "events", lambda _: ())


def ports_are_ignored(patch):
    patch.setattr(NodePorts, "filter_nodes", lambda *_: ())


def devices_are_not_set_aside(patch):
    patch.setattr(DynamicResources, "reserve", lambda *_: None)


def volumes_are_not_set_aside(patch):
    patch.setattr(VolumeBinding, "reserve", lambda *_: None)


@pytest.mark.parametrize(
    ("plant", "features", "finding"),
    [
        (plans_are_not_checked, ["affinity"], "evicted in vain"),
        (holds_are_ignored, ["port", "device"], "evicted in vain|took a seat"),
        (ports_are_not_vetted, ["port"], "admitted to .* against the rule its_port_is_free"),
        (quorums_are_not_guarded, ["toleration"], "took a quorum's majority"),
        (a_node_that_is_gone_is_not_awaited, ["toleration"], "it_returns_to_its_node"),
        (a_hint_is_missing, ["port"], "stays parked"),
        (ports_are_ignored, ["port"], "against the rule its_port_is_free"),
        # Either two pods are promised the same one, or the binding fails again and again.
        (devices_are_not_set_aside, ["device"], "a_device_is_left|does not come to rest"),
        (
            volumes_are_not_set_aside,
            ["free_local_volume"],
            "a_free_local_volume_is_left|does not come to rest",
        ),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, plant, features, finding):
    """A fault may show in several ways, and some run must show it in this one."""

    def findings():
        for seed in range(300):
            try:
                play(seed, script(seed), features=features)
            except AssertionError as error:
                yield str(error)

    plant(monkeypatch)
    assert any(re.search(finding, each) for each in findings())
