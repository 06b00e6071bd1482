"""What the engine promises the author of a plugin."""

import numpy as np
import pytest

from moorage import Index, Kind, Node, Object, On, Plugin, Status, Watch
from moorage.framework.config import ConfigError
from moorage.testing import Harness, node, pod


def plugin(name="Mine", **hooks):
    return type(name, (Plugin,), hooks)


def scheduled(*plugins, nodes=("a", "b", "c")):
    h = Harness(*plugins)
    h.add(*map(node, nodes), pod("p"))
    h.run()
    return h


def only(h, hook):
    return getattr(h.engine.profiles["moorage"], hook)[-1]


def test_ranks_compare_in_order_and_beat_any_score():
    ranks = {"a": (1, 0), "b": (0, 2), "c": (0, 1)}
    mine = plugin(
        prefer=lambda self, pod, node: ranks[node.name],
        score=lambda self, pod, node: 100 * (node.name != "c"),
    )
    h = scheduled(mine)
    assert h.node_of("p") == "c"
    assert (
        h.pod("p").annotations["moorage.dev/decision"] == "3/3 nodes fit; Mine ranked it first; runner-up b"
    )


def test_per_node_filters_run_one_rank_at_a_time():
    asked = []

    def refuse_c(self, pod, node):
        asked.append(node.name)
        return Status.unschedulable("no") if node.name == "c" else None

    h = scheduled(plugin(filter=refuse_c, prefer_nodes=lambda self, pod, nodes: [np.array([2, 1, 0])]))
    assert (h.node_of("p"), asked) == ("b", ["c", "b"])


def test_the_first_plugin_to_refuse_a_node_gives_all_its_reasons_and_the_others_none():
    h = Harness()
    h.add(
        node("small", cpu=1, memory="1Gi"),
        node("cordoned", cpu=1, unschedulable=True),
        pod("p", cpu=2, memory="2Gi"),
    )
    h.run()
    tally = "1 Insufficient cpu, 1 Insufficient memory, 1 node(s) were unschedulable."
    assert h.message("p").startswith(f"0/2 nodes are available: {tally}")
    assert h.events("p") == [("FailedScheduling", h.message("p"))]


def test_a_reason_for_every_node_still_makes_a_short_message():
    h = scheduled(
        plugin(filter=lambda self, pod, node: Status.unschedulable(node.name)), nodes=map(str, range(50))
    )
    assert "30 other reason(s)" in h.message("p")


def test_the_summary_stays_within_256_bytes():
    h = scheduled(nodes=["a" * 253, "b" * 253])
    assert len(h.pod("p").annotations["moorage.dev/decision"].encode()) == 256


def test_scores_are_normalised_and_then_weighted():
    mine = plugin(
        weight=2,
        score=lambda self, pod, node: {"a": 1, "b": 4, "c": 2}[node.name],
        normalize_score=lambda self, pod, scores: scores * 100 / scores.max(),
    )
    h = scheduled(mine)
    assert {name: scores["Mine"] for name, scores in h.decision("p").node_scores().items()} == {
        "a": 50,
        "b": 200,
        "c": 100,
    }
    assert "(Mine +100); runner-up c" in h.decision("p").summary


def test_skipping_in_pre_filter_and_pre_score_spares_the_per_node_hooks():
    def skip(self, pod):
        return Status.skip()

    def fail(self, pod, node):
        raise AssertionError

    assert scheduled(plugin(pre_filter=skip, filter=fail, prefer=fail, pre_score=skip, score=fail)).node_of(
        "p"
    )


@pytest.mark.parametrize("hook", ["filter", "prefer", "score"])
def test_a_per_node_hook_that_raises_refuses_just_that_node(hook):
    mine = plugin(**{hook: lambda self, pod, node: {"b": None if hook == "filter" else 1}[node.name]})
    assert scheduled(mine).node_of("p") == "b"
    assert f"1 Mine.{hook} raised KeyError: 'a'" in scheduled(mine, nodes="a").message("p")


@pytest.mark.parametrize(
    "hook",
    [
        "pre_enqueue",
        "pre_filter",
        "filter_nodes",
        "prefer_nodes",
        "pre_score",
        "score_nodes",
        "reserve",
        "permit",
    ],
)
def test_any_other_hook_that_raises_fails_that_attempt_and_no_other(hook):
    def raise_for_p(self, pod, *rest):
        if pod.name == "p":
            raise RuntimeError("boom")
        return getattr(Plugin, hook)(self, pod, *rest)

    raise_for_p.__name__ = hook
    h = scheduled(plugin(**{hook: raise_for_p}))
    h.add(pod("other"))
    h.run()
    assert h.message("p") == f"Mine.{hook} raised RuntimeError: boom"
    assert list(h.engine.cluster.pods) == ["default/other"]


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"filter": lambda self, pod, node: False}, "Mine.filter must return None or a Status, not bool"),
        ({"filter": lambda self, pod, node: Status.wait(1)}, "Mine.filter may not answer Wait"),
        (
            {"filter_nodes": lambda self, pod, nodes: [(np.ones(1, bool), Status.unschedulable(""))]},
            "bool array of 3",
        ),
        ({"prefer": lambda self, pod, node: (float("nan"), 1)}, "not NaN"),
        ({"prefer_nodes": lambda self, pod, nodes: [np.array([None, 1, 2])]}, "an array of 3 numbers"),
        ({"filter": lambda self, pod, node: Status.unschedulable(KeyError())}, "a reason must be text"),
        ({"permit": lambda self, pod, node: Status.wait(None)}, "raised TypeError"),
        ({"score_nodes": lambda *_: np.zeros(2), "normalize_score": lambda *_: 0}, "Mine.score raised"),
        ({"score": lambda self, pod, node: 101}, "Mine gave a score of 101; scores run from 0 to 100"),
        ({"score": lambda self, pod, node: float("nan")}, "Mine gave a score of nan"),
        ({"score_nodes": lambda self, pod, nodes: nodes.allocatable("cpu").__imul__(0)}, "read-only"),
    ],
)
def test_an_answer_that_makes_no_sense_is_never_taken_for_agreement(hooks, message):
    h = scheduled(plugin(**hooks))
    assert h.node_of("p") is None
    assert message in h.message("p")


def test_a_refusal_in_reserve_is_undone_in_reverse_and_wakes_nobody():
    calls = []

    def recording(name, answer):
        return plugin(
            name,
            reserve=lambda self, pod, node: calls.append(f"reserve {name}") or answer,
            unreserve=lambda self, pod, node: calls.append(f"unreserve {name}"),
        )

    h = scheduled(recording("A", None), recording("B", Status.pending("preparing")))
    assert calls == ["reserve A", "reserve B", "unreserve B", "unreserve A"]
    h.add(pod("second"))
    assert h.run() == ["second"]
    assert not h.engine.cluster.pods


def test_a_pending_pod_never_reaches_post_filter():
    called = []
    mine = plugin(
        filter=lambda self, pod, node: Status.pending("soon"),
        post_filter=lambda self, *args: called.append(1),
    )
    assert scheduled(mine).node_of("p") is None
    assert called == []


class TestPermit:
    @pytest.fixture
    def h(self):
        h = scheduled(
            plugin(permit=lambda self, pod, node: Status.wait(30), events=lambda self: ()), nodes="a"
        )
        assert (h.node_of("p"), list(h.engine.cluster.pods)) == (None, ["default/p"])
        return h

    def test_allowing_binds(self, h):
        only(h, "permit").scheduler.allow(h.pod("p"))
        h.run()
        assert h.node_of("p") == "a"

    def test_rejecting_frees_the_room(self, h):
        only(h, "permit").scheduler.reject(h.pod("p"), "over budget")
        h.run()
        assert (h.message("p"), dict(h.engine.cluster.pods)) == ("0/1 nodes are available: over budget.", {})

    def test_the_wait_times_out(self, h):
        h.advance(29)
        assert h.engine.deadline == h.now + 1
        h.advance(1)
        assert "timeout after waiting at plugin Mine" in h.message("p")
        assert not h.engine.cluster.pods

    def test_deleting_the_pod_ends_the_wait(self, h):
        h.delete(pod("p"))
        assert (h.engine.deadline, dict(h.engine.cluster.pods)) == (None, {})


def test_a_plugin_reads_and_hears_of_a_custom_resource():
    class Rack(Object):
        kind = Kind("example.com/v1", "Rack", "racks", namespaced=False)
        open: bool = False

    heard = []
    h = scheduled(
        plugin(
            watches=lambda self: [Watch(Rack, lambda old, new: heard.append(new.name))],
            filter=lambda self, pod, node: (
                None if self.cluster.get(Rack, node.name) else Status.unschedulable("no rack")
            ),
        )
    )
    h.add({"apiVersion": "example.com/v1", "kind": "Rack", "metadata": {"name": "b"}})
    h.run()
    assert (heard, h.node_of("p")) == (["b"], "b")


def test_a_trial_drives_an_index_and_leaves_no_trace():
    class Names(Index):
        def __init__(self):
            self.names = set()

        def add(self, pod):
            self.names.add(pod.name)

        def remove(self, pod):
            self.names.remove(pod.name)

    h = scheduled()
    cluster = h.engine.cluster
    with cluster.trial() as trial:
        trial.remove(h.pod("p"))
        assert cluster.index(Names).names == set()
        assert not cluster.nodes.requested("pods").any()
    assert cluster.index(Names).names == {"p"}
    cluster.validate()
    cluster.index(Names).names.clear()
    with pytest.raises(AssertionError, match="Names differs"):
        cluster.validate()


def test_an_argument_that_init_refuses_is_a_configuration_error():
    config = {
        "profiles": [
            {"pluginConfig": [{"name": "NodeResourcesFit", "args": {"ignoredResourceGroups": ["a/b"]}}]}
        ]
    }
    with pytest.raises(ConfigError, match="NodeResourcesFit: ignoredResourceGroups"):
        Harness(config=config)


def test_a_numpy_number_is_a_score_for_every_node():
    assert scheduled(plugin(score_nodes=lambda self, pod, nodes: np.int64(5))).node_of("p")


def test_sort_keys_of_mixed_types_still_make_an_order():
    by_label = plugin(queue_sort=lambda self, pod: (pod.labels.get("turn"),))
    h = Harness(
        by_label, config={"profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": "PrioritySort"}]}}}]}
    )
    h.add(pod("none"), pod("b", labels={"turn": "b"}), pod("a", labels={"turn": "a"}))
    assert h.run() == ["a", "b", "none"]


def test_a_hint_in_the_place_of_the_change_is_an_error_at_start():
    with pytest.raises(ConfigError, match="On takes a kind, a Change and then a hint"):
        Harness(plugin(events=lambda self: [On(Node, lambda pod, old, new: True)]))


def test_a_hint_that_answers_with_an_array_queues_the_pod():
    refuse = {"filter": lambda self, pod, node: None if node.name == "new" else Status.unschedulable("no")}
    h = scheduled(plugin(**refuse, events=lambda self: [On(Node, hint=lambda *_: np.zeros(2))]))
    h.add(node("new"))
    h.run()
    assert h.node_of("p") == "new"


def test_pods_that_are_refused_while_binding_do_not_spin_each_other():
    h = Harness(plugin())
    h.auto_bind = False
    h.add(node("n"), pod("a"), pod("b"))
    h.run()
    for name in "ab":
        h.finish_binding(name, Status.unschedulable("no"), plugin="Mine")
    assert h.run() == []
