"""A large job is not starved, and short ones pass it."""

from datetime import UTC, datetime

import pytest

from moorage.testing import Harness, pod
from moorage_plugins.reservations import Reservations
from moorage_plugins.reservations.plugin import RETRY_SECONDS
from moorage_plugins.team_quotas import TeamQuotas
from tests.plugins.sharing.test_team_quotas import cluster, job, quota
from tests.plugins.sharing.world import TICK, World

START = Harness().now
IS_N0 = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n0"]}]}
LIKES_N0 = {
    "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": IS_N0}]}
}


def running(name, on, gpus=2, limit=None, **spec):
    [made] = job(
        "default", name, gpus, nodeName=on, **({"activeDeadlineSeconds": limit} if limit else {}), **spec
    )
    return made | {"status": {"startTime": datetime.fromtimestamp(START, UTC).isoformat()}}


def waited(*manifests, **options):
    h = cluster(*manifests, **options)
    h.advance(601)
    h.run()
    return h


def reserved(h):
    return sorted(each.pod.node_name for each in h.engine.holds())


def test_the_room_that_is_free_soonest_is_held_and_both_sides_are_told():
    h = waited(running("x", "n0", limit=5000), running("y", "n1", 3, limit=2000), *job("default", "large", 4))
    h.add(*job("default", "small", 1, nodeSelector={"kubernetes.io/hostname": "n1"}))
    h.run()
    assert (
        f"reserved for it on n1, and it is expected to start by {datetime.fromtimestamp(START + 2000, UTC):%F %T}"
        in h.message("large-0")
    )
    assert "The room on n1 is reserved for pod large-0" in h.message("small-0")
    assert h.pod("large-0").status.nominated_node_name == ""
    h.delete(pod("y-0"))
    h.run()
    assert (h.node_of("large-0"), reserved(h)) == ("n1", [])


@pytest.mark.parametrize(
    ("spec", "passes"),
    [
        ({"activeDeadlineSeconds": 1000}, True),
        ({"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "1000"}}, True),
        ({"activeDeadlineSeconds": 1500}, False),
        ({}, False),
        ({"priority": 9}, True),
    ],
)
def test_only_what_ends_in_time_or_is_more_urgent_passes(spec, passes):
    h = waited(running("x", "n0", limit=2000), *job("default", "large", 4), nodes=1)
    h.add(*job("default", "small", **spec))
    h.run()
    assert bool(h.node_of("small-0")) == passes


def test_nothing_is_reserved_before_its_time():
    h = cluster(running("x", "n0"), *job("default", "large", 4), nodes=1)
    h.advance(599)
    assert reserved(h) == []


def test_a_gang_gets_the_nodes_that_lack_least_and_a_restart_finds_the_same():
    busy = [running(f"r{i}", f"n{i}", gpus) for i, gpus in enumerate((3, 1, 4, 2))]
    members = job("default", "g", 4, pods=2)
    h = waited(*busy, *members, nodes=4)
    assert (reserved(h), "reserved for it on n1, n3." in h.message("g-1")) == (["n1", "n3"], True)
    old = {"creationTimestamp": datetime.fromtimestamp(START - 601, UTC).isoformat()}
    assert reserved(
        cluster(*reversed(busy), *(each | {"metadata": each["metadata"] | old} for each in members), nodes=4)
    ) == ["n1", "n3"]


@pytest.mark.parametrize(
    "others",
    [[running("service", "n0", restartPolicy="Always")], [running("x", "n0"), quota("default", limit=5)]],
)
def test_nothing_is_reserved_for_a_job_that_could_not_use_it(others):
    assert reserved(waited(*others, *job("default", "large", 4), nodes=1)) == []


def test_the_next_job_gets_it_if_the_first_cannot_fit():
    h = waited(running("x", "n0"), *job("default", "huge", 5), *job("default", "large", 4), nodes=1)
    assert [each.pod.name for each in h.engine.holds()] == ["large-0"]


def test_the_wait_is_an_argument():
    config = {
        "profiles": [{"pluginConfig": [{"name": Reservations.name, "args": {"reserveAfterSeconds": 0}}]}]
    }
    assert reserved(cluster(running("x", "n0"), *job("default", "large", 4), nodes=1, config=config)) == [
        "n0"
    ]


@pytest.mark.parametrize(("guaranteed", "passes"), [(2, True), (4, False)])
def test_only_a_job_within_its_own_guarantee_keeps_room_from_another_teams(guaranteed, passes):
    quotas = quota("default", guaranteed=guaranteed), quota("owed", guaranteed=2)
    other = job("nobody", "x", 2, nodeName="n0")
    h = waited(*quotas, *other, *job("default", "large", 4), nodes=1)
    assert reserved(h) == ["n0"]
    h.add(*job("owed", "small", 2))
    h.run()
    assert bool(h.node_of("owed/small-0")) == passes


def reserved_for_a_borrower(guaranteed, *more, **options):
    """Half of n0 is free, and reserved."""
    quotas = quota("default", guaranteed=2), quota("owed", guaranteed=guaranteed)
    others = job("nobody", "x", 2, nodeName="n0")
    h = waited(*quotas, *others, *more, *job("default", "large", 4), **options)
    assert reserved(h) == ["n0"]
    return h


@pytest.mark.parametrize(("guaranteed", "placed"), [(2, 0), (3, 3)])
def test_a_gang_passes_a_borrowers_reservation_only_if_all_of_it_is_guaranteed(guaranteed, placed):
    h = reserved_for_a_borrower(guaranteed, *job("nobody", "y", 3, nodeName="n1"))
    h.add(*job("owed", "g", 1, pods=3))
    h.run()
    assert sum(bool(h.node_of(f"owed/g-{i}")) for i in range(3)) == placed


def test_an_outranks_hook_that_raises_is_named_and_lets_nobody_pass(monkeypatch):
    def outranks(self, pod, others):
        raise KeyError("oops")

    h = reserved_for_a_borrower(2, *job("nobody", "y", 4, nodeName="n1"))
    monkeypatch.setattr(TeamQuotas, "outranks", outranks)
    h.add(*job("owed", "small", 2))
    h.run()
    assert "outranks raised KeyError" in h.problems[0]
    assert not h.node_of("owed/small-0")


def test_a_pod_outranks_no_empty_list_of_others():
    h = cluster(quota("owed", guaranteed=2), *job("owed", "x"))
    assert h.plugin(TeamQuotas).scheduler.outranks(h.pod("owed/x-0"), []) is False


def test_a_pod_that_may_pass_a_reservation_takes_other_room_first():
    h = reserved_for_a_borrower(2, *job("nobody", "y", 3, nodeName="n1"))
    for name in "ab":
        h.add(*job("owed", name, 1, affinity=LIKES_N0))
        h.run()
    assert (h.node_of("owed/a-0"), h.node_of("owed/b-0")) == ("n1", "n0")


@pytest.mark.parametrize("pods", [1, 2])
def test_a_restart_keeps_the_reservation_though_it_is_now_another_teams_turn(pods):
    world = World(quota("a"), quota("b"), nodes=1, reserve_after=TICK)
    world.submit("a", 3)
    world.tick()
    world.submit("a", 4 // pods, pods)
    world.settle()
    world.submit("b", 4)
    for _ in range(3):
        world.settle()
        assert [each.pod.namespace for each in world.h.engine.holds()] == ["a"] * pods
        world.restart()


def test_a_quiet_cluster_is_not_searched_again_for_a_job_that_cannot_fit():
    h = waited(running("x", "n0"), *job("default", "huge", 5), nodes=1)
    h.advance(3600)
    h.run()
    assert h.engine.deadline is None or h.engine.deadline > h.now + RETRY_SECONDS


@pytest.mark.parametrize("quiet", [0, 3600])
def test_a_job_is_reserved_for_once_its_quota_lets_it(quiet):
    h = waited(running("x", "n0"), quota("default", limit=5), *job("default", "large", 4), nodes=1)
    h.advance(quiet)
    h.add(quota("default", limit=6))
    h.run()
    h.advance(RETRY_SECONDS)
    assert reserved(h) == ["n0"]
