"""The rules hold whatever owns the pods."""

import pytest

from moorage import Groups
from moorage.cluster.owners import Owner, Scale
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member
from tests.plugins.operators import (
    ADVANCED_SET,
    BY_ZONE,
    CLUSTER,
    POD_SET,
    ROLLOUT,
    definition,
    disk,
    instance,
    job_of,
    owned,
    resource,
    revision_of,
)
from tests.plugins.support import HOST, ZONE, in_zones, reasons, rules, spread, stateful_set
from tests.plugins.test_tidb import part, run, tidb_cluster
from tests.plugins.volumes.support import bound

PG = resource(*CLUSTER, "pg", instances=3)
KAFKA = resource(*POD_SET, "kafka")
OF_THREE = BY_ZONE | rules(ha_replicas="3")


def postgres(zones="abc"):
    """Its disks can be used anywhere, so only the rule keeps the instances apart."""
    h = in_zones(zones, check_hints=True)
    h.add(definition(*CLUSTER, ".spec.instances"), PG)
    for i in range(1, 6):
        volume, claim = bound(f"pg-{i}")
        h.add(volume, owned(claim, PG))
    return h


def test_jobs_that_mount_their_owners_claims_count_together_and_once_with_their_successors():
    h = run(postgres(), *(each for i in (1, 2, 3) for each in job_of(PG, f"pg-{i}-join", f"pg-{i}")))
    assert spread(h) == {"a": 1, "b": 1, "c": 1}
    run(h, *(instance(PG, f"pg-{i}", f"pg-{i}") for i in (1, 2, 3)))
    assert all(h.node_of(f"pg-{i}")[0] == h.node_of(f"pg-{i}-join-x7k2p")[0] for i in (1, 2, 3))
    assert not any("HighAvailabilityCapExceeded" in reasons(h, f"pg-{i}") for i in (1, 2, 3))


def test_a_successor_may_join_its_jobs_pod_under_max_per():
    one = rules(max_per=f"{HOST}=1")
    h = run(postgres(), *job_of(PG, "pg-1-initdb", "pg-1", annotations=one, nodeName="b0"))
    run(h, *(instance(PG, f"pg-{i}", f"pg-{i}", annotations=one, nodeSelector={HOST: "b0"}) for i in (2, 1)))
    assert (h.node_of("pg-1"), h.node_of("pg-2")) == ("b0", None)


def test_a_jobs_pod_waits_until_its_job_is_seen_and_one_that_runs_joins_then():
    (first, running), (second, waiting) = (
        job_of(PG, f"pg-{i}-join", f"pg-{i}", annotations=OF_THREE) for i in (1, 2)
    )
    running["spec"]["nodeName"] = "a0"
    h = run(postgres(), running, waiting)
    assert "its group is not known until Job pg-2-join is seen" in h.message("pg-2-join-x7k2p")
    assert run(h, first, second).node_of("pg-2-join-x7k2p")[0] != "a"


@pytest.mark.parametrize("owner", [resource("batch/v1", "CronJob", "pg"), resource(*CLUSTER, "other")])
def test_other_jobs_stay_apart(owner):
    h = postgres()
    volume, claim = bound("own")
    job, made = job_of(owner, "backup", "own" if owner["kind"] == "CronJob" else "pg-1")
    run(h, volume, owned(claim, owner), job, made)
    assert str(h.engine.cluster.index(Groups).of(h.pod("backup-x7k2p"))) == "Job backup"


def test_the_size_follows_the_owners_scale_and_nothing_is_read_once_no_pod_waits():
    h = run(postgres(), *(instance(PG, f"pg-{i}") for i in range(1, 5)))
    assert "1 of 3 members" in h.message("pg-4")
    h.patch(PG, spec={"instances": 5})
    h.advance(10)
    h.run()
    assert h.node_of("pg-4")
    h.advance(10)
    assert h.engine.deadline is None


def test_a_size_that_cannot_be_read_serves_for_half_a_minute():
    h = run(postgres(), *(instance(PG, f"pg-{i}") for i in range(1, 5)))
    for seconds, said in ((29, "1 of 3 members"), (30, "the scale of Cluster pg cannot be read")):
        h.engine._state.clock.now = h.now + seconds
        h.engine.scales.read(Owner("default", *CLUSTER, "pg"), Scale(trouble="cannot be read", may_pass=True))
        h.run()
        assert said in h.message("pg-4")


def test_without_a_scale_a_fresh_member_is_told_and_a_tied_one_let_in():
    h = run(
        in_zones("abc"),
        KAFKA,
        *disk("data-0", "b"),
        instance(KAFKA, "kafka-0", "data-0"),
        instance(KAFKA, "kafka-1"),
    )
    assert h.node_of("kafka-0")[0] == "b"
    assert "set moorage.dev/ha-replicas, since the scale of StrimziPodSet kafka" in h.message("kafka-1")


def broker(i, **spec):
    return instance(KAFKA, f"kafka-{i}", f"data-0-kafka-{i}", annotations=OF_THREE, **spec)


@pytest.mark.parametrize("was_seen", [True, False])
def test_an_absent_member_counts_where_its_volume_is_until_its_claim_goes(was_seen):
    h = in_zones("ab", check_hints=True)
    h.add(
        *disk("data-0-kafka-0", "a"),
        *disk("data-0-kafka-1", "b"),
        *bound("data-0-kafka-2"),
        broker(1, nodeName="b0"),
    )
    if was_seen:
        h.add(broker(0, nodeName="a0"))
        h.delete(broker(0))
    assert "zone a already holds 1 of 3" in run(h, broker(2)).message("kafka-2")
    h.delete(disk("data-0-kafka-0", "a")[1])
    assert run(h).node_of("kafka-2")[0] == "a"


def test_a_claim_that_a_scale_down_left_behind_counts_no_more_once_the_size_is_reached():
    h = in_zones("abc", check_hints=True)
    h.add(*disk("data-0-kafka-9", "c"), *disk("data-0-kafka-0", "a"), broker(0, nodeName="a0"))
    run(h, *bound("data-0-kafka-1"), *bound("data-0-kafka-2"), broker(1, nodeSelector={HOST: "c0"}))
    assert h.node_of("kafka-1") is None
    assert spread(run(h, broker(2))) == {"a": 1, "b": 1, "c": 1}


def test_a_claim_that_all_members_mount_ties_none():
    members = (instance(KAFKA, f"kafka-{i}", "shared", annotations=OF_THREE) for i in range(3))
    assert spread(run(in_zones("abc"), *disk("shared", "a"), *members)) == {"a": 1}


def test_a_member_of_an_advanced_stateful_set_returns_to_its_full_zone():
    pods = [owned(part("pd", 0, nodeName="a0"), owner := resource(*ADVANCED_SET, "basic-pd"))]
    pods.append(owned(part("pd", 1, volumes=instance(owner, "x", "pd-basic-pd-1")["spec"]["volumes"]), owner))
    assert (
        run(in_zones("abc"), tidb_cluster(), *disk("pd-basic-pd-1", "a"), *pods).node_of("basic-pd-1")[0]
        == "a"
    )


def test_a_rollouts_replica_sets_count_together_and_its_pod_waits_to_learn_of_them():
    rollout, one = resource(*ROLLOUT, "web", replicas=2), rules(max_per=f"{HOST}=1")
    stable, canary = (revision_of(rollout, suffix, 1, one) for suffix in ("aaa", "bbb"))
    h = run(in_zones("a", each=1, check_hints=True), stable, member(stable, "x"), member(canary, "y"))
    assert "until ReplicaSet web-bbb is seen" in h.message("web-bbb-y")
    assert "max-per allows 1" in run(h, canary).message("web-bbb-y")


@pytest.mark.parametrize(("seconds", "taken"), [(29, False), (30, True)])
def test_an_operators_stable_member_has_a_seat_for_a_while(seconds, taken):
    h, stable = Harness(), owned(pod("kafka-0", cpu=4, annotations=rules(stable="preferred")), KAFKA)
    run(h, node("home"), stable).delete(stable)
    h.advance(seconds)
    assert bool(run(h, pod("newcomer", cpu=4)).node_of("newcomer")) is taken


def test_members_of_another_scheduler_are_recorded_and_seated_once_their_template_asks():
    plain, asking = stateful_set(1, cpu=4), stateful_set(1, cpu=4, stable="required")
    for each in (plain, asking):
        each["spec"]["template"]["spec"]["schedulerName"] = "default-scheduler"
    h = run(Harness(), node("home"), plain, member(plain, 0, nodeName="home"))
    h.patch(plain, spec=asking["spec"])
    h.delete(pod("db-0"))
    run(h, pod("newcomer", cpu=4))
    assert h.node_of("newcomer") is None
    assert run(h, node("roomy", cpu=99), member(asking, 0, schedulerName="moorage")).node_of("db-0") == "home"


@pytest.mark.parametrize(
    ("scheduler", "asks", "warned"),
    [
        ("default-scheduler", {"ha": "quorum"}, True),
        ("default-scheduler", {"ha": "off"}, False),
        ("default-scheduler", {"decision": "1/1 nodes fit"}, False),
        ("volcano", {"ha": "quorum"}, False),
    ],
)
def test_rules_that_go_to_the_default_scheduler_are_warned_of_once(scheduler, asks, warned):
    early, late = (
        pod(name, annotations=rules(**asks), schedulerName=scheduler) for name in ("early", "late")
    )
    h = run(run(Harness(), node("n"), early), late)
    h.patch(late, spec={"nodeName": "n"})
    assert reasons(h, "early") == reasons(h, "late") == ["RulesIgnored"] * warned
    assert all(
        "schedulerName: moorage" in note and "moorage.dev/schedule" in note for _, note in h.events("late")
    )


@pytest.mark.parametrize(("spares", "size"), [({}, 4), ({"spareVolReplaceReplicas": 0}, 3)])
def test_tidbs_spare_replicas_count_while_volumes_are_replaced(spares, size):
    cluster = tidb_cluster(pd=3)
    cluster["spec"]["pd"] |= spares
    cluster["status"] = {"pd": {"volReplaceInProgress": True}}
    h = run(in_zones("a"), cluster, part("pd", 3, nodeName="a0"), part("pd", 0), part("pd", 1))
    assert f"of {size} members" in h.message("basic-pd-1")


def test_of_two_absent_members_the_one_that_a_scale_down_spares_counts():
    h = in_zones("abc")
    h.add(
        *disk("data-0-kafka-0", "a"),
        *disk("data-0-kafka-3", "c"),
        *bound("data-0-kafka-2"),
        *disk("data-0-kafka-1", "b"),
    )
    h.add(broker(0, nodeName="a0"), broker(1, nodeName="b0"), broker(3, nodeName="c0"))
    h.delete(broker(0), broker(3))
    assert run(h, broker(2)).node_of("kafka-2")[0] == "c"


def test_a_job_may_join_the_member_that_it_works_for():
    one = rules(max_per=f"{HOST}=1")
    h = run(postgres(), instance(PG, "pg-1", "pg-1", annotations=one, nodeName="b0"))
    assert run(h, *job_of(PG, "pg-1-upgrade", "pg-1", annotations=one, nodeSelector={HOST: "b0"})).node_of(
        "pg-1-upgrade-x7k2p"
    )


def test_a_quorum_of_unknown_size_is_the_last_to_be_preempted():
    members = [owned(pod(f"k-{i}", cpu=4, annotations=BY_ZONE, nodeName=f"n{i}"), KAFKA) for i in range(3)]
    h = run(
        Harness(),
        *(node(f"n{i}") for i in range(4)),
        *members,
        pod("batch", cpu=4, priority=5, nodeName="n3"),
    )
    assert run(h, pod("urgent", cpu=4, priority=100)).evicted == ["batch"]


def test_members_that_are_seen_before_their_sets_new_size_count_against_each_other():
    db = stateful_set(5, ha="quorum", ha_topology_key=ZONE)
    h = run(in_zones("abc", check_hints=True), db, *(member(db, i) for i in range(9)))
    h.patch(db, spec={"replicas": 9})
    assert spread(run(h)) == {"a": 3, "b": 3, "c": 3}
