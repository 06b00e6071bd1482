"""Nobody is evicted unless the whole plan holds, and plugins shape which plan that is."""

import pytest

from moorage import Guard, Loss, Plugin, Status
from moorage.engine.commands import Evict
from moorage.testing import Harness, container, node, pod
from tests.engine.support import HOST, ZONE, affinity, finish_evictions, gang, nodes, nominated, run
from tests.plugins.test_preemption import budget

URGENT = pod("p", cpu=4, priority=9)


def on(node_name, name, cpu=4, **fields):
    return pod(name, cpu=cpu, nodeName=node_name, **fields)


class EvictsEquals(Plugin):
    """It chooses its victims by itself, and knows nothing of gangs."""

    def post_filter(self, pod, candidates, reasons):
        for each in candidates:
            victims = [other for other in self.cluster.pods_on(each.name) if other.labels.get("cheap")]
            if victims:
                self.scheduler.nominate(pod, each.name)
                for victim in victims:
                    self.scheduler.evict(victim, pod)
                return None
        return Status.unschedulable("nobody is cheap")


def test_a_gang_that_cannot_use_the_node_that_it_clears_evicts_nobody():
    x = {"app": "x"}
    lower = [on(f"n{i}", f"low-{i}", 2, labels=x) for i in range(20)]
    members = gang(2, key=HOST, cpu=2, priority=9, labels=x, affinity=affinity("podAffinity", HOST, **x))
    h = run(*nodes(20), *lower, *members)
    for _ in range(3):
        h.advance(20)
        finish_evictions(h)
    assert (h.evicted, h.engine.holds()) == ([], [])
    assert "nobody is evicted, since g-0 would not fit" in h.message("g-0")


@pytest.mark.parametrize("waiting", [[pod("p", cpu=4)], gang(2, cpu=4)], ids=["pod", "gang"])
def test_a_plugin_may_evict_pods_of_equal_priority(waiting):
    cheap = [on(f"n{i}", f"cheap-{i}", labels={"cheap": "yes"}) for i in range(2)]
    h = run(*nodes(2), *cheap, *waiting, plugins=[EvictsEquals])
    assert len(h.evicted) == len(waiting)
    finish_evictions(h)
    assert all(h.node_of(each["metadata"]["name"]) for each in waiting)
    assert len(h.evicted) == len(waiting)


def test_a_plugins_victims_are_spared_if_their_going_would_not_be_enough():
    running = [on("a", "cheap", 2, labels={"cheap": "yes"}), on("a", "stays", 2)]
    h = run(node("a"), *running, pod("p", cpu=4), plugins=[EvictsEquals])
    assert (h.evicted, nominated(h)) == ([], "")
    assert "nobody is evicted, since p would not fit on a: Insufficient cpu" in h.message("p")


def test_a_pod_is_nominated_to_the_node_that_its_victims_free_if_the_plugin_names_none():
    class OnlyEvicts(Plugin):
        def post_filter(self, pod, candidates, reasons):
            self.scheduler.evict(self.cluster.pods["default/y"], pod)

    h = run(node("a"), node("b"), on("a", "x"), on("b", "y"), pod("p", cpu=4), plugins=[OnlyEvicts])
    assert (h.evicted, nominated(h)) == (["y"], "b")


def test_what_a_plugin_asks_for_in_a_try_that_is_undone_does_not_happen():
    done = []

    class Asks(Plugin):
        def reserve(self, pod, node):
            self.scheduler.warn(pod, "Reserved", node.name)
            self.scheduler.when_applied(lambda: done.append(node.name))

    ports = [container(ports=[{"containerPort": 80, "hostPort": 80}])]
    zones = [node("a0", zone="a"), node("b0", zone="b"), node("b1", zone="b")]
    h = run(*zones, on("a0", "filler", 1), *gang(2, key=ZONE, containers=ports), plugins=[Asks])
    assert sorted(done) == ["b0", "b1"]
    assert [note for reason, note in h.events("g-0") if reason == "Reserved"] == [h.node_of("g-0")]


def test_the_victims_of_a_plugin_that_then_declined_do_not_join_the_next_ones():
    class Declines(Plugin):
        def post_filter(self, pod, candidates, reasons):
            self.scheduler.nominate(pod, "a")
            self.scheduler.evict(self.cluster.pods["default/x"], pod)
            return Status.unschedulable("over quota after all")

    running = [on("a", "x"), on("b", "y", labels={"cheap": "yes"})]
    h = run(node("a"), node("b"), *running, pod("p", cpu=4), plugins=[Declines, EvictsEquals])
    assert h.evicted == ["y"]


@pytest.mark.parametrize(
    "slip",
    [
        lambda scheduler, pod, node: scheduler.nominate(pod, node),
        lambda scheduler, pod, node: scheduler.evict("default/x", pod),
        lambda scheduler, pod, node: scheduler.hold(pod, node, 5),
        lambda scheduler, pod, node: scheduler.hold(pod, "a", 5, claimed_by=["a"]),
        lambda scheduler, pod, node: scheduler.hold(pod, "a", 5, applies_to={"a"}),
        lambda scheduler, pod, node: scheduler.release(pod),
        lambda scheduler, pod, node: scheduler.warn(pod.key, "Reason", "note"),
    ],
)
def test_a_wrong_argument_fails_only_the_hook_that_gave_it(slip):
    class Slips(Plugin):
        def post_filter(self, pod, candidates, reasons):
            slip(self.scheduler, pod, candidates[0])

    h = run(node("a"), on("a", "x"), pod("p", cpu=4), plugins=[Slips])
    assert h.message("p").startswith("Slips.post_filter raised TypeError")


def racks(**priorities):
    for zone, priority in priorities.items():
        for i in range(2):
            yield node(f"{zone}{i}", zone=zone)
            yield on(f"{zone}{i}", f"on-{zone}{i}", priority=priority, labels={"app": zone})


def test_a_gang_evicts_in_the_domain_where_that_costs_least():
    h = run(*racks(a=900, b=100, c=500), *gang(2, key=ZONE, cpu=4, priority=999))
    assert sorted(h.evicted) == ["on-b0", "on-b1"]
    finish_evictions(h)
    assert {h.node_of("g-0"), h.node_of("g-1")} == {"b0", "b1"}


def test_a_gang_waits_for_a_domain_that_is_being_vacated_rather_than_evict():
    h = run(*racks(a=5, b=1))
    for name in ("on-a0", "on-a1"):
        h.patch(pod(name), metadata={"deletionTimestamp": "2025-01-01T00:00:30Z"})
    h.add(*gang(2, key=ZONE, cpu=4, priority=9))
    h.run()
    assert (h.evicted, nominated(h, "g-0")[0]) == ([], "a")


@pytest.mark.parametrize(
    ("change", "spared"),
    [([node("c0", zone="c"), node("c1", zone="c")], {"a", "b"}), ([on("a0", "on-a0", priority=99)], {"a"})],
    ids=["an empty domain appears", "a victim is replaced"],
)
def test_a_gangs_plan_heeds_what_changes_between_its_steps(change, spared):
    class Slow(Plugin):
        def pre_filter(self, pod):
            self.cluster.spend(8000, "thinking")

    h = run(*racks(a=0, b=0), plugins=[Slow], check_hints=False)
    h.add(*gang(2, key=ZONE, cpu=4, priority=9))
    for _ in range(2):
        h.engine.step()
    h.add(*change)
    for _ in range(3):
        finish_evictions(h)
        h.advance(10)
    assert h.node_of("g-0")
    assert not spared & {name[3] for name in h.evicted}


def test_a_pod_whose_plan_was_spoilt_between_two_steps_plans_again():
    class Slow(Plugin):
        def pre_filter(self, pod):
            self.cluster.spend(15_000, "thinking")

    h = run(node("a"), on("a", "x", 2), plugins=[Slow], check_hints=False)
    h.add(URGENT)
    h.engine.step()
    h.add(on("a", "late", 1))
    h.run()
    h.advance(10)
    h.run()
    assert sorted(h.evicted) == ["late", "x"]


def test_a_gangs_members_share_a_budgets_allowance():
    h = run(*racks(a=1, b=2), budget("a", 1), *gang(2, cpu=4, priority=9))
    assert sorted(name[:4] for name in h.evicted) == ["on-a", "on-b"]


def test_a_budget_with_an_empty_selector_guards_its_whole_namespace():
    everything = budget("all")
    everything["spec"]["selector"] = {}
    h = run(
        node("a"), node("b"), on("a", "x"), on("b", "y", namespace="other", priority=5), everything, URGENT
    )
    assert h.evicted == ["y"]


class TestShaping:
    def run(self, plugin, *more):
        return run(node("a"), node("b"), on("a", "x"), on("b", "y", priority=5), *more, plugins=[plugin])

    def test_a_forbidden_victim_is_spared_until_the_plugin_relents(self):
        class Protects(Plugin):
            def forbids_eviction(self, victim, preemptor):
                return "expendable" not in victim.labels

        h = self.run(Protects, URGENT)
        assert h.evicted == []
        h.patch(pod("y"), metadata={"labels": {"expendable": "yes"}})
        h.run()
        assert h.evicted == ["y"]

    def test_a_plan_that_names_a_forbidden_victim_is_void(self):
        class Protects(Plugin):
            def forbids_eviction(self, victim, preemptor):
                return True

        h = run(
            node("a"),
            on("a", "x", labels={"cheap": "yes"}),
            pod("p", cpu=4),
            plugins=[EvictsEquals, Protects],
        )
        assert h.evicted == []
        assert "Protects forbids its eviction" in h.message("p")

    @pytest.mark.parametrize("waiting", [[pod("p", cpu=4)], gang(1, cpu=4)], ids=["pod", "gang"])
    def test_an_offered_victim_goes_whatever_its_priority(self, waiting):
        class Offers(Plugin):
            def offered_victims(self, preemptor):
                return [each for each in self.cluster.pods.values() if each.name == "y"]

        h = self.run(Offers, *waiting)
        finish_evictions(h)
        assert (h.evicted, h.node_of(waiting[0]["metadata"]["name"])) == (["y"], "b")

    def test_a_higher_victims_replacement_does_not_take_the_room_back(self):
        class Offers(Plugin):
            def offered_victims(self, preemptor):
                return list(self.cluster.pods.values()) if preemptor.name == "p" else []

        h = run(node("a"), on("a", "y", priority=5), pod("p", cpu=4), plugins=[Offers])
        h.add(pod("again", cpu=4, priority=5))
        h.run()
        h.delete(pod("y"))
        h.step()
        h.step()
        assert "default/again" not in h.engine.cluster.pods
        assert h.node_of("p") == "a"

    @pytest.mark.parametrize(
        ("priority", "evict", "evicted"),
        [(7, False, ["y"]), (1, False, ["x"]), (1, True, ["x", "twin"]), (99, True, ["y"])],
    )
    def test_pods_that_are_lost_with_a_victim_count_and_may_go_with_it(self, priority, evict, evicted):
        class Twins(Plugin):
            def lost_with_victim(self, victim):
                return Loss([self.cluster.pods["default/twin"]], evict) if victim.name == "x" else None

        h = self.run(Twins, node("c", cpu=1), on("c", "twin", 1, priority=priority), URGENT)
        assert h.evicted == evicted

    def test_two_preemptors_do_not_both_use_what_a_guard_allows(self):
        class Quorum(Plugin):
            def eviction_guards(self, victim):
                if victim.name.startswith("db"):
                    yield Guard(
                        "db", [each for each in self.cluster.pods.values() if each.name[:2] == "db"], keep=2
                    )

        members = [on(f"n{i}", f"db-{i}") for i in range(3)]
        urgent = [pod(name, cpu=4, priority=9) for name in "pq"]
        h = run(*nodes(4), *members, on("n3", "other", priority=5), *urgent, plugins=[Quorum])
        assert [name[:2] for name in h.evicted] == ["db", "ot"]

    @pytest.mark.parametrize(
        "hook", ["forbids_eviction", "offered_victims", "lost_with_victim", "eviction_guards"]
    )
    def test_a_hook_that_raises_fails_the_attempt_and_nobody_is_evicted(self, hook):
        def broken(self, *arguments):
            raise RuntimeError("no")

        broken.__name__ = hook
        h = self.run(type("Broken", (Plugin,), {hook: broken}), URGENT)
        assert (h.evicted, h.message("p")) == ([], f"Broken.{hook} raised RuntimeError: no")


class TestRefusedEviction:
    def refusing(self, *manifests):
        """Returns the harness, and the times at which the eviction of druid-0 was asked for."""
        h, asked = Harness(), []
        commands = h.engine.commands

        def refuse():
            kept = []
            for command in commands():
                if isinstance(command, Evict) and command.victim.name == "druid-0":
                    asked.append(h.now)
                    h.engine.eviction_failed(command, "denied")
                else:
                    kept.append(command)
            return kept

        h.engine.commands = refuse
        h.add(node("a"), on("a", "druid-0"), *manifests)
        for _ in range(80):
            h.run()
            h.advance(1)
        return h, [later - earlier for earlier, later in zip(asked, asked[1:], strict=False)]  # noqa: RUF007

    def test_the_victim_is_tried_again_after_a_growing_wait(self):
        h, waits = self.refusing(URGENT)
        assert waits == [5, 10, 20, 40]
        assert "cannot evict pod default/druid-0: denied" in h.message("p")

    def test_another_namespaces_preemptor_is_not_told_its_name(self):
        h, _ = self.refusing(pod("p", namespace="other", cpu=4, priority=9))
        told = [h.message("other/p"), *(note for _, note in h.events("other/p"))]
        assert "cannot evict a pod of another namespace on a" in told[0]
        assert [each for each in told if "druid" in each or "denied" in each] == []

    @pytest.mark.parametrize("waiting", [[URGENT], gang(1, cpu=4, priority=9)], ids=["pod", "gang"])
    def test_another_is_chosen_if_there_is_one(self, waiting):
        h, waits = self.refusing(node("b"), on("b", "y", priority=5), *waiting)
        assert (h.evicted, waits) == (["y"], [])

    def test_a_gang_tries_it_again_too(self):
        _, waits = self.refusing(*gang(2, cpu=2, priority=9))
        assert waits == [5, 10, 20, 40]
