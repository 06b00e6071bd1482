"""A `required` member keeps its node and its seat through what can go wrong, and no longer than it should."""

from functools import partial

import anyio
import pytest

from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member
from moorage_plugins.stable_scheduling.node_memory import NodeMemory
from moorage_plugins.stable_scheduling.node_records import Entry, manifest, record_name
from moorage_plugins.stable_scheduling.plugin import StableScheduling
from moorage_plugins.stable_scheduling.record_keeper import RecordKeeper
from tests.plugins.support import ZONE, reasons, rules, stateful_set
from tests.plugins.test_stable import recreate, running
from tests.plugins.volumes.support import SELECTED, affinity, bound, claim, csi_node, mounts, storage_class

RUNNING = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def records(h):
    """As they would be written."""
    memory = h.engine.cluster.index(NodeMemory)
    return [
        manifest(name, "kube-system", memory.content(name)) for name in {record_name(key) for key in memory}
    ]


def record_of(key, **entry):
    return manifest(record_name(key), "kube-system", {key: Entry(**entry)})


def restarted(h, *manifests):
    after = Harness()
    after.advance(h.now - after.now)
    after.add(*records(h), *manifests)
    after.run()
    return after


def seats(h):
    return {hold.pod.name: (hold.pod.requests.get("cpu"), hold.pod.priority) for hold in h.engine.holds()}


class TestANodeThatIsGone:
    def test_is_returned_to_if_it_registers_again(self):
        h, db = running("required")
        h.delete(node("home"))
        assert recreate(h, db) is None
        assert "has left the cluster, and is awaited until 2025-01-01 00:10:00 UTC" in h.message("db-0")
        assert "moorage stable forget" in h.message("db-0")
        h.advance(60)
        h.add(pod("rival", cpu=1), node("home", cpu=1))
        h.run()
        assert (h.node_of("db-0"), h.node_of("rival")) == ("home", None)

    def test_is_awaited_for_the_grace_period_and_no_longer_across_a_restart(self):
        h, db = running("required")
        h.delete(node("home"), pod("db-0"))
        h.advance(400)
        h = restarted(h, node("other"), db, member(db, 0))
        h.advance(199)
        assert h.run() == []
        h.advance(1)
        h.run()
        assert h.node_of("db-0") == "other"

    def test_is_awaited_anew_each_time_that_it_goes(self):
        h, db = running("required")
        h.delete(node("home"))
        h.advance(500)
        h.add(node("home", cpu=1))
        h.delete(node("home"))
        h.advance(500)
        assert recreate(h, db) is None

    def test_is_not_awaited_by_a_preferred_member(self):
        h, db = running()
        h.delete(node("home"))
        assert recreate(h, db) == "roomy"


class TestTheFirstBinding:
    def bound_once(self):
        h, db = Harness(), stateful_set(1, stable="required")
        h.add(node("first"), db)
        assert recreate(h, db) == "first"
        h.add(node("second"))
        h.patch(node("first"), spec={"unschedulable": True})
        return h, db

    def test_ties_the_member_even_if_it_is_deleted_before_it_runs(self):
        assert recreate(*self.bound_once()) is None

    def test_does_not_if_the_kubelet_refuses_it(self):
        h, db = self.bound_once()
        h.patch(pod("db-0"), status={"phase": "Failed", "reason": "OutOfcpu"})
        h.patch(pod("db-0"), status={"containerStatuses": [{"name": "app"}]})
        assert (h.engine.holds(), recreate(h, db)) == ([], "second")

    def test_stays_if_the_kubelet_refuses_a_member_that_has_run_there(self):
        h, db = self.bound_once()
        h.patch(pod("db-0"), status=RUNNING)
        h.patch(pod("db-0"), status={"phase": "Failed", "reason": "OutOfcpu"})
        assert recreate(h, db) is None

    @pytest.mark.parametrize(("uid", "ends_on"), [("the-same", "other"), ("a-successor", None)])
    def test_that_a_dead_leader_had_only_recorded_is_undone(self, uid, ends_on):
        h, db = Harness(), stateful_set(1, stable="required")
        waiting = member(db, 0)
        waiting["metadata"]["uid"] = uid
        h.add(
            record_of("default/db-0", node="n", first_pod="the-same"),
            node("n", unschedulable=True),
            node("other"),
            db,
            waiting,
        )
        h.run()
        assert h.node_of("db-0") == ends_on


class TestAVolume:
    def waiting(self, *storage):
        h, db = running("required")
        h.patch(node("home"), metadata={"labels": {ZONE: "a"}})
        h.patch(node("roomy"), metadata={"labels": {ZONE: "a"}})
        h.add(*storage, member(db, 0, volumes=mounts("data")), pod("rival", cpu=1))
        h.run()
        return h

    def test_that_is_slow_to_come_leaves_the_seat_kept_for_as_long_as_the_pod_exists(self):
        h = self.waiting()
        h.advance(7200)
        h.run()
        h.add(*bound("data"))
        h.run()
        assert (h.node_of("db-0"), h.node_of("rival")) == ("home", None)

    @pytest.mark.parametrize("home_is_gone", [False, True])
    def test_on_another_node_wins_with_an_event(self, home_is_gone):
        h = self.waiting()
        if home_is_gone:
            h.delete(node("home"))
        h.add(*bound("data", on="roomy"))
        h.run()
        assert h.node_of("db-0") == "roomy"
        assert (
            "UnableToRunOnPreviousNode",
            "Cannot return to home: its volume data is elsewhere",
        ) in h.events("db-0")

    def test_that_is_being_made_for_a_sibling_does_not_draw_it_away(self):
        shared = claim("data", of="nfs", metadata={"annotations": {SELECTED: "roomy"}})
        h = self.waiting(storage_class("nfs", "nfs.example.com"), shared)
        assert (h.node_of("db-0"), h.binding) == (None, [])
        h.add(*bound("data"))
        h.run()
        assert h.node_of("db-0") == "home"

    def test_by_a_label_that_its_node_lacks_wins_once_the_node_is_no_longer_new(self):
        h = self.waiting(*bound("data", nodeAffinity=affinity("example.com/node", "roomy")))
        h.patch(node("roomy"), metadata={"labels": {"example.com/node": "roomy"}})
        h.run()
        assert h.node_of("db-0") is None
        h.advance(600)
        h.run()
        assert h.node_of("db-0") == "roomy"

    @pytest.mark.parametrize("change", ["gone", "unlabelled"])
    def test_of_its_zone_does_not_draw_it_off_a_node_that_is_registering_again(self, change):
        h = self.waiting()
        h.delete(node("home"))
        if change == "unlabelled":
            h.add(node("home", cpu=1))
        h.add(*bound("data", nodeAffinity=affinity(ZONE, "a")))
        h.advance(11)
        h.run()
        assert h.node_of("db-0") is None


def test_two_members_that_no_longer_fit_together_do_not_keep_each_other_out():
    h, db = Harness(), stateful_set(2, cpu=2, stable="required")
    h.add(node("n", cpu=4), db, *(member(db, i, nodeName="n") for i in range(2)))
    h.run()
    h.patch(node("n"), status={"allocatable": {"cpu": "3"}})
    h.add(*(member(db, i) for i in range(2)))
    h.run()
    assert len(h.engine.cluster.pods) == 1


def test_a_less_urgent_required_pod_stays_out_of_a_waiting_members_seat():
    h, db = running("required")
    h.add(record_of("other/x", node="home"), member(db, 0, volumes=mounts("data"), priority=100))
    h.add(pod("x", namespace="other", cpu=1, annotations=rules(stable="required")))
    h.run()
    assert h.node_of("other/x") is None


class TestAnOrderedSet:
    def deleted(self, **spec):
        h, db = Harness(), stateful_set(3, cpu=4, stable="preferred")
        db["spec"] |= spec
        h.add(
            db,
            *(node(f"n{i}") for i in range(3)),
            *(member(db, i, nodeName=f"n{i}") | {"status": RUNNING} for i in range(3)),
        )
        h.add(pod("rival", cpu=4))
        h.run()
        h.delete(*(pod(f"db-{i}") for i in (2, 1, 0)))
        return h, db

    def wait(self, h, seconds):
        for _ in range(seconds // 10):
            h.advance(10)
            h.run()

    def bring_back(self, h, db, ordinal):
        h.add(member(db, ordinal))
        self.wait(h, 40)
        h.patch(pod(f"db-{ordinal}"), status=RUNNING)

    def test_keeps_a_seat_until_hold_seconds_after_its_controller_could_have_made_the_member(self):
        h, db = self.deleted()
        for ordinal in range(2):
            self.bring_back(h, db, ordinal)
        self.wait(h, 20)
        assert (h.node_of("rival"), list(seats(h))) == (None, ["db-2"])
        self.wait(h, 10)
        assert h.node_of("rival") == "n2"

    def test_allows_for_min_ready_seconds(self):
        h, db = self.deleted(minReadySeconds=60)
        self.bring_back(h, db, 0)
        self.wait(h, 80)
        assert sorted(seats(h)) == ["db-1", "db-2"]

    @pytest.mark.parametrize(("used", "hard"), [("8", "12"), ("0", "4")])
    def test_keeps_only_what_its_quota_still_allows(self, used, hard):
        h, _ = self.deleted()
        h.add(quota("cpu", used={"cpu": used}, cpu=hard))
        self.wait(h, 60)
        assert len(seats(h)) == 1

    def test_keeps_none_for_over_an_hour_even_across_a_restart(self):
        h, db = self.deleted()
        self.wait(h, 3000)
        h = restarted(h, db, *(node(f"n{i}") for i in range(3)))
        self.wait(h, 590)
        assert sorted(seats(h)) == ["db-1", "db-2"]
        self.wait(h, 10)
        assert seats(h) == {}

    def test_a_parallel_one_has_no_such_excuse(self):
        h, _ = self.deleted(podManagementPolicy="Parallel")
        self.wait(h, 30)
        assert seats(h) == {}


@pytest.mark.parametrize(
    ("guarded", "victim"), [([], "at-home"), (["at-home"], "cheaper"), (["at-home", "cheaper"], "at-home")]
)
def test_an_urgent_member_preempts_on_its_own_node_unless_another_spares_a_budget(guarded, victim):
    h, db = Harness(), stateful_set(1, cpu=4, stable="preferred")
    h.add(node("home"), node("other"), db, record_of("default/db-0", node="home"), member(db, 0, priority=9))
    for name, home, priority in (("at-home", "home", 5), ("cheaper", "other", 0)):
        h.add(pod(name, cpu=4, nodeName=home, priority=priority, labels={"is": name}))
    for name in guarded:
        spec = {"selector": {"matchLabels": {"is": name}}}
        h.add(
            {
                "apiVersion": "policy/v1",
                "kind": "PodDisruptionBudget",
                "metadata": {"name": name},
                "spec": spec,
            }
        )
    h.run()
    assert h.evicted == [victim]


def quota(name, used=None, scope=None, **hard):
    selector = {"scopeSelector": {"matchExpressions": [scope]}} if scope else {}
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": name},
        "spec": {"hard": hard, **selector},
        "status": {"used": used or {}},
    }


HIGH = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "high"},
    "value": 1000,
}
NO_HIGH = quota(
    "no-high", scope={"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}, pods="0"
)


class TestQuotas:
    @pytest.mark.parametrize(
        ("quotas", "cpu", "after_a_deletion", "after_a_restart"),
        [
            ([], 3.5, (3500, 1000), (3500, 1000)),
            ([quota("cpu", cpu="4")], 3.5, (3500, 1000), (3500, 1000)),
            ([quota("cpu", used={"cpu": "3"}, cpu="4")], 3.5, (3500, 1000), None),
            ([quota("cpu", **{"requests.cpu": "3"})], 60, (3000, 0), None),
            ([quota("cpu", **{"limits.cpu": "3"})], 60, (3000, 0), None),
            ([NO_HIGH], 3.5, (3000, 0), None),
        ],
    )
    def test_a_seat_is_no_larger_and_no_more_urgent_than_they_allow(
        self, quotas, cpu, after_a_deletion, after_a_restart
    ):
        h, before, after = (
            Harness(),
            stateful_set(1, cpu=3, stable="preferred"),
            stateful_set(1, cpu=cpu, stable="preferred"),
        )
        after["spec"]["template"]["spec"]["priorityClassName"] = "high"
        h.add(node("n", cpu=64), HIGH, *quotas, before, member(before, 0, nodeName="n"))
        h.run()
        h.patch(before, spec=after["spec"])
        h.delete(pod("db-0"))
        assert seats(h).get("db-0") == after_a_deletion
        assert seats(restarted(h, node("n", cpu=64), HIGH, *quotas, after)).get("db-0") == after_a_restart

    def test_seats_add_up_and_all_of_a_set_that_fills_its_quota_are_kept(self):
        h, db = Harness(), stateful_set(4, cpu=1, stable="preferred")
        h.add(
            node("n"),
            quota("cpu", used={"cpu": "3"}, cpu="3"),
            db,
            *(member(db, i, nodeName="n") for i in range(4)),
        )
        h.run()
        h.delete(*(pod(f"db-{i}") for i in range(4)))
        assert sorted(seats(h)) == ["db-0", "db-1", "db-2"]


def test_a_seat_from_a_template_keeps_an_attach_slot():
    h, db = Harness(), stateful_set(1, stable="preferred")
    db["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}}]
    h.add(
        node("n"),
        csi_node("n", 1),
        db,
        record_of("default/db-0", node="n"),
        *bound("data-db-0"),
        *bound("other"),
    )
    h.add(pod("rival", volumes=mounts("other")))
    h.run()
    assert "the room is held" in h.message("rival")


def test_a_namespace_has_a_limited_number_of_records_that_are_no_stateful_sets():
    arguments = {"name": "StableScheduling", "args": {"maxRecords": 3}}
    h, db = Harness(config={"profiles": [{"pluginConfig": [arguments]}]}), stateful_set(1, stable="required")
    h.add(node("n"), *(pod(f"bare{i}", annotations=rules(stable="preferred")) for i in range(5)))
    h.run()
    h.add(
        pod("strict", annotations=rules(stable="required")),
        pod("other", namespace="other", annotations=rules(stable="required")),
    )
    h.add(db, member(db, 0))
    h.run()
    assert (len(records(h)), h.node_of("db-0"), h.node_of("other/other")) == (5, "n", "n")
    assert reasons(h, "bare4") == ["Scheduled", "UnableToRunOnPreviousNode"]
    assert "the limit of 3 stable records" in h.message("strict")
    h.add(*records(h))
    h.delete(pod("bare1"))
    h.delete(record_of("default/bare1", node="n"))
    h.run()
    assert h.node_of("strict") == "n"


def test_only_a_stateful_sets_first_record_is_free():
    h = Harness(
        config={"profiles": [{"pluginConfig": [{"name": "StableScheduling", "args": {"maxRecords": 3}}]}]}
    )
    h.add(node("n"), stateful_set(0))
    h.add(*(pod(f"db-{i * 1000}", annotations=rules(stable="preferred")) for i in range(9)))
    h.run()
    assert len(records(h)) == 4


def test_a_record_that_lost_its_label_is_read_and_due_to_be_mended():
    h, db, record = Harness(), stateful_set(1, stable="required"), record_of("default/db-0", node="home")
    record["metadata"]["labels"] = {}
    h.add(node("home", cpu=1), node("roomy", cpu=64), db, record)
    assert recreate(h, db) == "home"
    assert h.engine.cluster.index(NodeMemory).unsaved() == [record["metadata"]["name"]]


def test_a_member_that_is_forgotten_while_it_runs_is_not_recorded_again_and_has_no_seat():
    h, db = running("required")
    h.add(record_of("default/db-0", forgotten_pod=h.pod("db-0").uid))
    h.patch(pod("db-0"), status=RUNNING)
    h.delete(pod("db-0"))
    assert (h.engine.holds(), recreate(h, db)) == ([], "roomy")


async def test_an_import_begins_an_orphans_hour_anew(monkeypatch):
    h, record = Harness(), partial(record_of, "default/db-0", node="n")
    h.add(node("n"), record())
    h.run()
    plugin, memory = h.plugin(StableScheduling), h.engine.cluster.index(NodeMemory)
    keeper = RecordKeeper(memory, plugin.scheduler, plugin._ties, 3600)
    monkeypatch.setattr(anyio, "current_time", lambda: h.now)
    keeper.forget_orphans()
    h.advance(3500)
    h.patch(record(), data=record(imported_at=1)["data"])
    for seconds, remembered in ((0, "n"), (3599, "n"), (1, "")):
        h.advance(seconds)
        keeper.forget_orphans()
        assert memory["default/db-0"].node == remembered
