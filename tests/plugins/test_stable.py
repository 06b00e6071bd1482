import json

import pytest

from moorage.testing import Harness, container, node, pod
from moorage.testing.manifests import member
from moorage_plugins.stable_scheduling import node_records
from moorage_plugins.stable_scheduling.node_memory import NodeMemory
from tests.plugins.support import GONE_SOON, reasons, rules, stateful_set

# As the first release writes it. Every later one must read this.
VERSION_1 = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {
        "name": "moorage-stable-default-db-51443ae94b935db1",
        "namespace": "kube-system",
        "labels": {"moorage.dev/record": "stable-nodes"},
    },
    "data": {"record.json": '{"version":1,"namespace":"default","nodes":{"db-0":"home"}}'},
}


def running(mode="preferred", **options):
    """db-0 fills `home`. Scores favour `roomy`, which only db's pods tolerate."""
    h, db = Harness(**options), stateful_set(1, cpu=1, stable=mode)
    db["spec"]["template"]["spec"]["tolerations"] = [{"operator": "Exists", "key": "db"}]
    h.add(node("home", cpu=1), node("roomy", cpu=64, taints=[{"key": "db", "effect": "NoSchedule"}]), db)
    h.add(member(db, 0, nodeName="home"))
    h.run()
    return h, db


def recreate(h, db):
    h.add(member(db, 0))
    h.run()
    return h.node_of("db-0")


def test_the_previous_node_wins_whatever_the_scores():
    h, db = running()
    assert recreate(h, db) == "home"
    assert reasons(h, "db-0") == ["Scheduled"]


def test_preferred_goes_elsewhere_says_why_and_remembers_the_new_node():
    h, db = running()
    h.patch(node("home"), spec={"unschedulable": True})
    assert recreate(h, db) == "roomy"
    assert ("UnableToRunOnPreviousNode", "Cannot return to home: node(s) were unschedulable") in h.events(
        "db-0"
    )
    h.patch(node("home"), spec={"unschedulable": False}, status={"allocatable": {"cpu": "999"}})
    assert recreate(h, db) == "roomy"


@pytest.mark.parametrize(
    ("cure", "ends_on"),
    [
        (lambda h: h.patch(node("home"), spec={"unschedulable": False}), "home"),
        (lambda h: (h.delete(node("home")), h.run(), h.advance(600)), "roomy"),
    ],
)
def test_required_waits_for_its_node_unless_that_leaves(cure, ends_on):
    h, db = running("required")
    h.patch(node("home"), spec={"unschedulable": True})
    assert recreate(h, db) is None
    assert "1 node(s) are not its previous node, home" in h.message("db-0")
    assert "moorage stable forget default/db-0" in h.message("db-0")
    cure(h)
    h.run()
    assert h.node_of("db-0") == ends_on


class TestTheSeat:
    @pytest.fixture
    def away(self):
        h, db = running()
        h.add(pod("rival", cpu=1))
        h.run()
        h.delete(pod("db-0"))
        h.run()
        assert h.node_of("rival") is None
        assert "the room is held" in h.message("rival")
        return h, db

    def test_is_kept_for_the_successor(self, away):
        assert recreate(*away) == "home"

    def test_is_given_up_after_thirty_seconds(self, away):
        h, _ = away
        h.advance(29)
        assert h.run() == []
        h.advance(1)
        h.run()
        assert h.node_of("rival") == "home"

    @pytest.mark.parametrize(
        "end", [lambda h, db: h.patch(db, spec={"replicas": 0}), lambda h, db: h.delete(db)]
    )
    def test_is_given_up_when_the_name_will_not_return(self, away, end):
        h, db = away
        end(h, db)
        h.run()
        assert h.node_of("rival") == "home"

    def test_yields_to_a_higher_priority(self, away):
        h, _ = away
        h.add(pod("urgent", cpu=1, priority=1))
        h.run()
        assert h.node_of("urgent") == "home"

    def test_is_not_held_in_a_scale_down(self):
        h, db = running()
        h.patch(db, spec={"replicas": 0})
        h.delete(pod("db-0"))
        assert not h.engine.holds()

    def test_covers_the_moment_between_the_pods_end_and_its_removal(self):
        h, _ = running()
        h.add(pod("rival", cpu=1))
        h.patch(pod("db-0"), metadata=GONE_SOON, status={"phase": "Succeeded"})
        h.run()
        assert h.node_of("rival") is None

    def test_is_rebuilt_at_start_from_the_record_and_the_template(self):
        h, db = Harness(), stateful_set(1, stable="preferred")
        limited = {**container(), "resources": {"limits": {"cpu": "1"}}}
        db["spec"]["template"]["spec"] |= {"containers": [limited], "priorityClassName": "high"}
        high = {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "high"},
            "value": 5,
        }
        h.add(pod("rival", cpu=1, priority=5), node("home", cpu=1), VERSION_1, db, high)
        h.run()
        assert h.node_of("rival") is None
        h.add(node("roomy", cpu=64, labels={"x": "y"}), member(db, 0, priority=6))
        h.run()
        assert h.node_of("db-0") == "home"


def test_a_template_that_asks_has_another_schedulers_running_pods_remembered():
    h, before, after = Harness(), stateful_set(1, cpu=1), stateful_set(1, cpu=1, stable="preferred")
    h.add(
        node("home", cpu=1),
        node("roomy", cpu=64),
        before,
        member(before, 0, nodeName="home", schedulerName="other"),
    )
    h.run()
    h.patch(before, spec=after["spec"])
    assert h.engine.cluster.index(NodeMemory).unsaved()
    assert recreate(h, after) == "home"


class TestTheRecord:
    def test_is_written_in_version_1(self):
        memory = running()[0].engine.cluster.index(NodeMemory)
        [name] = memory.unsaved()
        assert node_records.manifest(name, "kube-system", memory.content(name)) == VERSION_1

    def test_costs_no_write_for_a_pod_that_has_not_moved(self):
        h, db = running()
        h.add(VERSION_1)
        recreate(h, db)
        assert h.engine.cluster.index(NodeMemory).unsaved() == []

    def test_is_written_again_if_it_is_deleted_while_the_pod_runs(self):
        h, _ = running()
        h.add(VERSION_1)
        h.delete(VERSION_1)
        assert h.engine.cluster.index(NodeMemory).unsaved() == [VERSION_1["metadata"]["name"]]

    def test_stays_under_the_size_limit_with_ten_thousand_of_the_longest_names(self):
        memory = Harness().engine.cluster.index(NodeMemory)
        for ordinal in range(10_000):
            memory[f"{'n' * 63}/{'s' * 248}-{ordinal}"] = node_records.Entry(
                node="x" * 253, first_pod="u" * 36
            )
        records = [
            node_records.manifest(name, "kube-system", memory.content(name)) for name in memory.unsaved()
        ]
        assert len(records) == 10
        assert max(len(json.dumps(record)) for record in records) < 2**20

    @pytest.mark.parametrize(
        ("text", "trouble"),
        [
            ("{", "is damaged"),
            ('{"version":1,"nodes":3}', "is damaged"),
            ('{"version":2,"seats":[]}', "is of version 2"),
        ],
    )
    def test_that_cannot_be_read_is_reported_and_left_as_it_is(self, text, trouble):
        h, db = Harness(), stateful_set(2, stable="required")
        record = {**VERSION_1, "data": {"record.json": text}}
        h.add(node("home"), record, db, member(db, 1, nodeName="home"))
        assert recreate(h, db) is None
        assert trouble in h.message("db-0")
        assert trouble in h.problems[0]
        assert h.engine.cluster.index(NodeMemory).unsaved() == []
        h.delete(record)
        h.run()
        assert h.node_of("db-0") == "home"

    def test_is_not_kept_for_generated_names(self):
        h, generated = Harness(), pod("web-x7k2p", nodeName="n", annotations=rules(stable="preferred"))
        generated["metadata"]["generateName"] = "web-"
        h.add(generated)
        assert list(h.engine.cluster.index(NodeMemory)) == []


def test_with_the_gate_off_preferred_is_warned_of_and_required_waits():
    h, db = running(feature_gates="StableScheduling=false")
    assert recreate(h, db) == "roomy"
    assert "PluginSwitchedOff" in reasons(h, "db-0")
    h, db = running("required", feature_gates="StableScheduling=false")
    assert recreate(h, db) is None
    assert (
        "requires moorage.dev/stable: required, but the plugin StableScheduling is switched off"
        in h.message("db-0")
    )
