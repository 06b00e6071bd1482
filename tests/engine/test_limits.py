"""No pod holds up the loop: steps are capped, attempts have a budget, and namespaces get a share."""

import sys

import pytest

from moorage import Plugin, Status, Together
from moorage.engine.cycle.attempt import TRY_CAP
from moorage.testing import Harness, container, node, pod
from tests.engine.support import HOST, affinity, gang, nodes, run, steps_of

LONGEST_STEP = 250_000
DECIDING_HOOKS = [
    *("pre_enqueue", "together", "pre_filter", "filter", "filter_nodes", "prefer", "prefer_nodes"),
    *("pre_score", "score", "score_nodes", "reserve", "permit"),
]
RACK = "example.com/rack"


class Costly(Plugin):
    """Spends what the pod's label asks for."""

    def pre_filter(self, pod):
        try:
            self.cluster.spend(int(pod.labels.get("filter", 0)), "its riddles")
        except Exception:
            return Status.skip()

    def score_nodes(self, pod, nodes):
        self.cluster.spend(int(pod.labels.get("score", 0)), "its wishes")
        return 1

    def events(self):
        return ()


def test_a_constraint_that_is_too_costly_makes_its_pod_wait_and_say_so():
    h = run(node("n"), pod("p", labels={"filter": str(TRY_CAP + 1)}), plugins=[Costly])
    assert (
        h.message("p") == "too costly to schedule: the limit on one attempt's work was reached in its riddles"
    )
    assert (h.node_of("p"), h.pod("p").status.condition("PodScheduled").reason) == (None, "SchedulerError")


def test_a_score_that_is_too_costly_is_left_out_with_a_line_in_the_log():
    h = run(
        node("small", cpu=2),
        node("large", cpu=64),
        pod("p", cpu=1, labels={"score": "999999"}),
        plugins=[Costly],
    )
    assert h.node_of("p") == "large"
    assert h.problems == ["Costly's score was left out for pod default/p: too much work in its wishes"]


def test_what_an_attempt_cost_lengthens_its_backoff():
    h = run(node("n"), pod("p", labels={"filter": "2000000"}), plugins=[Costly])
    h.advance(39)
    assert h.run() == []
    h.advance(2)
    assert h.run() == ["p"]


@pytest.mark.parametrize(("parts", "node_name"), [(100, "n"), (10_000, None)])
def test_a_try_that_fills_a_cache_goes_on_in_later_steps_until_the_budget_is_spent(parts, node_name):
    class Learns(Plugin):
        _known = 0

        def pre_filter(self, pod):
            while self._known < parts:
                self._known += 1
                self.cluster.spend(10_000, "learning", cached=True)

    h = Harness(Learns)
    h.add(node("n"), pod("p"))
    steps = steps_of(h)
    assert (h.node_of("p"), max(steps) < LONGEST_STEP, sum(steps) < 11_000_000) == (node_name, True, True)


def test_a_namespace_with_costly_pods_gets_a_share_of_the_loop_whatever_their_priority():
    costly = [pod(f"c{i}", namespace="greedy", priority=99, labels={"filter": "20000"}) for i in range(200)]
    h = Harness(Costly, validate=False, check_hints=False)
    h.add(node("n", pods=9999), *costly, *(pod(f"p{i}") for i in range(1500)))
    order = h.run()
    assert order.index("p0") <= 3
    assert 3 <= sum(name[0] == "c" for name in order[: order.index("p1499")]) <= 20


@pytest.mark.parametrize(("units", "least", "most"), [(0, 300, 600), (2000, 50, 100)])
def test_cheap_pods_that_fit_nowhere_do_not_all_go_before_another_namespaces(units, least, most):
    big = [pod(f"big{i}", namespace="greedy", cpu=99, labels={"filter": str(units)}) for i in range(700)]
    h = Harness(Costly, validate=False)
    h.add(node("n"), *big, pod("plain"))
    assert least < h.run().index("plain") < most


def test_pods_whose_bindings_keep_failing_let_another_namespaces_pod_pass():
    h = Harness(validate=False)
    h.auto_bind = False
    h.add(node("n"), *(pod(f"p{i}", namespace="broken") for i in range(100)), pod("plain"))
    attempts = 0
    while (decision := h.step()).pod.name != "plain":
        h.finish_binding(decision.pod.key, Status.error("the webhook is down"))
        attempts += 1
    assert attempts < 20


def test_cheap_pods_keep_their_order_across_namespaces():
    h = Harness()
    h.add(node("n"), *(pod(f"p{i}", namespace="ab"[i % 2], priority=i % 3) for i in range(6)))
    assert h.run() == ["p2", "p5", "p1", "p4", "p0", "p3"]


class TestAwkwardPods:
    def steps(self, *manifests):
        """The plain pod comes last, and still must not wait for the others."""
        h = Harness(validate=False)
        h.add(*manifests, pod("plain", namespace="other"))
        steps = steps_of(h, until=lambda: h.node_of("plain", "other"))
        assert sum(steps) < 2 * LONGEST_STEP
        steps += steps_of(h)
        assert max(steps) < LONGEST_STEP
        return h, sum(steps)

    def test_a_gang_with_a_host_port_that_must_share_one_host(self):
        ports = [container(ports=[{"containerPort": 80, "hostPort": 80}])]
        h, work = self.steps(*nodes(1000), *gang(64, key=HOST, containers=ports))
        assert "1 of 64 fit in the best domain" in h.message("g-0")
        assert work < 1000 * 1000

    @pytest.mark.parametrize("lower_pods", [False, True])
    def test_a_gang_that_every_rack_misses_by_one_node(self, lower_pods):
        racks = [node(f"n{i}", labels={RACK: f"r{i // 64}"}, unschedulable=i % 64 == 0) for i in range(1280)]
        lower = [pod(f"low-{i}", cpu=4, nodeName=f"n{i}") for i in range(1280 * lower_pods)]
        h, work = self.steps(*racks, *lower, *gang(64, key=RACK, cpu=4, priority=9))
        assert (h.evicted, "cannot be placed whole" in h.message("g-0"), work < LONGEST_STEP) == (
            [],
            True,
            True,
        )

    def test_a_gang_that_a_higher_pod_keeps_out_of_all_racks_but_the_last(self):
        racks = [node(f"n{i}", labels={RACK: f"r{i // 64}"}) for i in range(640)]
        high = set(range(0, 576, 64))
        running = [pod(f"on-{i}", cpu=4, nodeName=f"n{i}", priority=99 * (i in high)) for i in range(640)]
        h, _ = self.steps(*racks, *running, *gang(64, key=RACK, cpu=4, priority=9))
        assert sorted(h.evicted) == sorted(f"on-{i}" for i in range(576, 640))

    def test_replicas_that_each_need_a_node_of_their_own_and_find_none(self):
        alone = {
            "labels": {"app": "x"},
            "priority": 9,
            "affinity": affinity("podAntiAffinity", HOST, app="x"),
        }
        running = [pod(f"on-{i}", nodeName=f"n{i}", **alone) for i in range(500)]
        lower = [pod(f"low-{i}", nodeName=f"n{i}") for i in range(500)]
        h, work = self.steps(*nodes(500), *running, *lower, *(pod(f"p{i}", **alone) for i in range(10)))
        assert (h.evicted, work < 10 * 500 * 30) == ([], True)

    def test_the_one_node_where_evicting_helps_is_found_after_many_steps(self):
        class OnlyTheLast(Plugin):
            def filter_nodes(self, pod, nodes):
                self.cluster.spend(1000, "thinking")
                yield ~nodes.named(["n299"]) & (pod.name == "p"), Status.unschedulable("not here")

        h = Harness(OnlyTheLast, validate=False, check_hints=False)
        lower = [pod(f"low-{i}", cpu=4, nodeName=f"n{i}", priority=int(i == 299)) for i in range(300)]
        h.add(*nodes(300), *lower, pod("p", cpu=4, priority=9))
        assert (max(steps_of(h)) < LONGEST_STEP, h.evicted) == (True, ["low-299"])


def test_a_gang_whose_member_is_replaced_between_two_steps_begins_again():
    class Slow(Plugin):
        def filter_nodes(self, pod, nodes):
            self.cluster.spend(30_000, "thinking")
            yield ~nodes.named(["n2"]), Status.unschedulable("not here")

    h, members = Harness(Slow, check_hints=False), gang(2, key=HOST, cpu=1)
    h.add(*nodes(3), *members)
    h.engine.start()
    assert (h.engine.step(), h.place_in_queue("g-0")) == (True, "in flight")
    h.add(members[0])
    h.run()
    assert (h.node_of("g-0"), h.node_of("g-1")) == ("n2", "n2")


def together(**fields):
    return lambda self, pod: Together(**{"name": "set", "pods": [pod], "needed": 1, **fields})


def exits(self, pod, *_):
    sys.exit(3)


@pytest.mark.parametrize(
    ("hook", "answer", "told"),
    [
        ("together", together(needed=0), "needed must be a whole number of 1 or more, not 0"),
        ("together", together(needed="1"), "needed must be a whole number of 1 or more, not '1'"),
        ("together", together(pods=["default/bad"]), "pods must hold Pod objects, not str"),
        ("together", together(within=["zone=a"]), "within must hold Selector objects, not str"),
        ("together", together(refusal="no"), "refusal must be None or a Status"),
        ("pre_filter", lambda self, pod: Status.unschedulable("half \ud800"), "half \\ud800"),
        *((hook, exits, "raised SystemExit: 3") for hook in DECIDING_HOOKS),
    ],
)
def test_a_hook_that_misbehaves_fails_only_that_pods_attempt(hook, answer, told):
    def for_the_bad_pod(self, pod, *more):
        return answer(self, pod, *more) if pod.name == "bad" else getattr(Plugin, hook)(self, pod, *more)

    h = run(node("n"), pod("bad"), pod("good"), plugins=[type("Odd", (Plugin,), {hook: for_the_bad_pod})])
    assert (h.node_of("bad"), h.node_of("good")) == (None, "n")
    assert told in h.message("bad")


class TestCostlyVictims:
    """What a tenant puts in its own pods and budgets neither protects them nor holds up their preemptor."""

    def preempt(self, *more, **fields):
        h = Harness(validate=False)
        victims = [pod(f"v{i}", namespace="tenant", cpu="40m", nodeName="n", **fields) for i in range(100)]
        h.add(node("n"), *victims, *more, pod("p", cpu=2, priority=9))
        assert max(steps_of(h)) < LONGEST_STEP
        return len(h.evicted)

    def budget(self, name, selector):
        metadata = {"name": name, "namespace": "tenant"}
        return {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": metadata,
            "spec": {"selector": selector},
        }

    def test_thousands_of_budgets(self):
        assert self.preempt(*(self.budget(f"b{i}", {}) for i in range(1500))) == 50

    def test_a_budget_with_a_vast_selector(self):
        absent = [{"key": f"k{i}", "operator": "DoesNotExist"} for i in range(5000)]
        assert self.preempt(self.budget("b", {"matchExpressions": absent})) == 50

    def test_thousands_of_labels_on_each(self):
        assert self.preempt(self.budget("b", {}), labels={f"k{i}": "" for i in range(10_000)}) == 50

    def test_hundreds_of_volumes_in_each(self):
        volumes = [{"name": f"v{i}", "persistentVolumeClaim": {"claimName": f"c{i}"}} for i in range(250)]
        assert self.preempt(volumes=volumes) == 50


def test_replicas_with_a_range_of_host_ports_cost_a_new_one_little():
    ports = [container(ports=[{"containerPort": each, "hostPort": each} for each in range(7000, 7200)])]
    h = Harness(validate=False)
    h.add(*nodes(101), *(pod(f"m{i}", nodeName=f"n{i}", containers=ports) for i in range(100)))
    h.add(pod("p", containers=ports))
    assert (sum(steps_of(h)) < 3000, h.node_of("p")) == (True, "n100")
