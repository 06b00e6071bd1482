"""The engine's side of extenders. The test plays the daemon, and answers each question by hand."""

import msgspec

from moorage import Node, Plugin, Pod, Status
from moorage.engine.engine import Engine
from moorage.engine.extenders.results import ExtenderResult
from moorage.framework.config import load_settings
from moorage.testing import Harness, node, pod
from tests.engine.support import HOST, affinity, finish_evictions, gang, nominated

GPU = {"example.com/gpu": 1}
EXTENDER = {
    "urlPrefix": "http://user:secret@127.0.0.1:1",
    "filterVerb": "filter",
    "preemptVerb": "preempt",
    "managedResources": [{"name": "example.com/gpu", "ignoredByScheduler": True}],
}


def run(*manifests):
    h = Harness(config={"extenders": [EXTENDER]})
    h.add(*manifests)
    h.run()
    return h


def answer(h, **result):
    command = h._extender_calls.pop(0)
    h.engine.extenders_answered(command, ExtenderResult(**result))
    h.run()
    return command


def test_a_silent_extender_holds_up_only_its_pods_and_is_asked_about_one_at_a_time():
    h = run(node("n"), *(pod(f"gpu-{i}", resources=GPU) for i in range(5)), pod("plain"))
    assert (h.node_of("plain"), len(h._extender_calls)) == ("n", 1)
    answer(h)
    assert (h.node_of("gpu-0"), [call.pod.name for call in h._extender_calls]) == ("n", ["gpu-1"])


def test_it_is_asked_about_the_nodes_that_fit_and_its_refusals_and_scores_count():
    h = run(
        node("a", cpu=99), node("b", cpu=99), node("c"), node("tiny", cpu=1), pod("p", cpu=2, resources=GPU)
    )
    asked = answer(h, refused={"a": Status.unschedulable("no GPU")}, scores={"a": 900, "c": 500})
    assert ([each.name for each in asked.nodes], h.node_of("p")) == (["a", "b", "c"], "c")


def test_a_node_that_filled_up_during_the_call_is_not_overfilled():
    h = run(node("n", cpu=4), pod("p", cpu=3, resources=GPU), pod("quick", cpu=3))
    answer(h)
    assert (h.node_of("quick"), h.node_of("p")) == ("n", None)
    assert "1 Insufficient cpu" in h.message("p")


def test_a_node_that_came_to_fit_during_the_call_is_asked_about_before_it_is_used():
    h = run(node("old"), pod("p", resources=GPU))
    h.add(node("new"))
    answer(h, refused={"old": Status.unschedulable("no GPU")})
    assert h.node_of("p") is None
    assert len(answer(h, refused={"old": Status.unschedulable("no GPU")}).nodes) == 2
    assert h.node_of("p") == "new"


def test_a_node_that_a_per_node_filter_refuses_keeps_that_reason_and_is_never_asked_about():
    class Never(Plugin):
        def filter(self, pod, node):
            return Status.unschedulable("too hot")

    h = Harness(Never, config={"extenders": [EXTENDER]})
    h.add(node("n"), pod("p", resources=GPU))
    assert (h.run(), h._extender_calls) == (["p"], [])
    assert "1 too hot" in h.message("p")


def test_an_error_fails_the_attempt_and_a_pod_that_is_gone_is_not_placed():
    h = run(node("n"), pod("p", resources=GPU), pod("gone", resources=GPU))
    h.delete(pod("gone"))
    answer(h, error="no answer")
    assert h._extender_calls == []
    assert (h.place_in_queue("p"), dict(h.engine.cluster.pods)) == ("backoff", {})
    assert "no answer" in h.message("p")


def test_nobody_is_evicted_but_on_a_node_that_it_agrees_to():
    full = [node("a"), node("b"), pod("x", cpu=4, nodeName="a"), pod("y", cpu=4, nodeName="b", priority=1)]
    h = run(*full, pod("p", cpu=4, priority=9, resources=GPU))
    assert h.evicted == []
    asked = answer(h, victims={"b": [h.pod("y").uid]})
    assert [plan.node_name for plan in asked.plans] == ["a", "b"]
    assert (h.evicted, h.pod("p").status.nominated_node_name) == (["y"], "b")


def test_a_gang_is_placed_when_all_its_members_have_been_asked_about():
    asks = {"moorage.dev/gang": "g", "moorage.dev/gang-size": "2"}
    h = run(node("a"), node("b"), *(pod(name, resources=GPU, annotations=asks) for name in "pq"))
    answer(h, refused={"a": Status.unschedulable("no")})
    assert not h.engine.cluster.pods
    answer(h, refused={"b": Status.unschedulable("no")})
    assert (h.node_of("p"), h.node_of("q")) == ("b", "a")


def test_a_gang_that_it_refused_serves_its_backoff():
    asks = {"moorage.dev/gang": "g", "moorage.dev/gang-size": "2"}
    h = run(node("a"), *(pod(name, resources=GPU, annotations=asks) for name in "pq"))
    answer(h, refused={"a": Status.unschedulable("no")})
    h.add(pod("unrelated"))
    h.run()
    assert h._extender_calls == []
    h.advance(1)
    h.run()
    assert len(h._extender_calls) == 1


def only(name, h):
    """Answers as an extender that returns a single node."""
    asked = [each.name for each in h._extender_calls[0].nodes]
    answer(
        h, refused={each: Status.unschedulable("not chosen") for each in asked if each != (name or asked[0])}
    )
    return asked


def test_an_extender_that_reserves_with_no_lock_gives_four_pods_four_gpus():
    h, used = run(*(node(f"n{i}") for i in range(4)), *(pod(f"p{i}", resources=GPU) for i in range(4))), set()
    while h._extender_calls:
        free = min({"n0", "n1", "n2", "n3"} - used)  # Calls that are open together all read the same.
        for _ in list(h._extender_calls):
            only(free, h)
        used.add(free)
    assert sorted(h.node_of(f"p{i}") for i in range(4)) == ["n0", "n1", "n2", "n3"]


def test_more_calls_may_be_allowed():
    engine = Engine(load_settings({"extenders": [EXTENDER]}, extender_concurrency=3), 0)
    engine.upsert(msgspec.convert(node("n"), Node))
    for i in range(5):
        engine.upsert(msgspec.convert(pod(f"p{i}", resources=GPU), Pod))
    engine.start()
    while engine.step():
        pass
    assert [command.pod.name for command in engine.commands()] == ["p0", "p1", "p2"]


def test_a_paused_namespace_does_not_keep_the_extender_from_others():
    h = run(node("n"), pod("slow", namespace="slow", resources=GPU), pod("p", resources=GPU))
    h.engine.pause({"slow"})
    assert [answer(h).pod.name for _ in range(2)] == ["slow", "p"]


def test_the_most_urgent_pod_is_asked_about_next():
    h = run(node("n"), *(pod(f"p{i}", resources=GPU) for i in range(3)))
    h.add(pod("urgent", resources=GPU, priority=9))
    h.run()
    assert [answer(h).pod.name for _ in range(4)] == ["p0", "urgent", "p1", "p2"]


def test_behind_one_that_returns_a_single_node_anti_affine_members_land_apart():
    apart = {"labels": {"app": "x"}, "affinity": affinity("podAntiAffinity", HOST, app="x")}
    h = run(node("a"), node("b"), *gang(2, resources=GPU, **apart))
    assert (only("", h), only("", h)) == (["a", "b"], ["b"])
    assert (h.node_of("g-0"), h.node_of("g-1"), h.engine.holds()) == ("a", "b", [])


def test_an_earlier_members_room_is_held_while_the_next_is_asked_about():
    h = run(node("a"), node("b"), *gang(2, cpu=4, resources=GPU))
    only("a", h)
    h.add(pod("rival", cpu=4, nodeSelector={HOST: "a"}))
    h.run()
    assert h.node_of("rival") is None
    answer(h, refused={"b": Status.unschedulable("no GPU")})
    assert (h.node_of("rival"), h.node_of("g-0"), h.engine.holds()) == ("a", None, [])


def test_a_gang_is_not_bound_if_a_members_node_was_taken_meanwhile():
    h = run(node("a"), node("b"), *gang(2, cpu=4, resources=GPU))
    only("a", h)
    h.add(pod("foreign", cpu=4, nodeName="a"))
    only("b", h)
    assert (h.node_of("g-0"), h.node_of("g-1")) == (None, None)
    h.delete(pod("foreign"))
    h.advance(10)
    h.run()
    assert len(h._extender_calls) == 1


def test_it_is_not_asked_about_a_gang_that_our_own_filters_refuse():
    h = run(node("a"), *gang(2, cpu=4, resources=GPU))
    assert h._extender_calls == []
    assert "1 of 2 fit" in h.message("g-0")


def test_a_gang_begins_again_when_a_member_is_replaced_during_a_call():
    members = gang(2, resources=GPU)
    h = run(node("a"), *members)
    h.add(members[0])
    h.run()
    while h._extender_calls:
        answer(h)
    assert (h.node_of("g-0"), h.node_of("g-1")) == ("a", "a")


def test_when_it_refuses_the_cleared_node_the_nomination_moves_and_the_node_is_open_to_others():
    h = Harness(config={"extenders": [{**EXTENDER, "preemptVerb": ""}]})
    h.add(node("a"), node("b"), pod("x", cpu=4, nodeName="a"), pod("y", cpu=4, nodeName="b", priority=1))
    h.add(pod("p", cpu=4, priority=9, resources=GPU), pod("other", cpu=4))
    h.run()
    finish_evictions(h)
    answer(h, refused={"a": Status.unschedulable("no GPU")})
    assert (h.evicted, nominated(h), h.node_of("other")) == (["x", "y"], "b", "a")


def test_a_gang_waits_if_reserve_refuses_the_only_node_that_it_leaves():
    class NotOnB(Plugin):
        def reserve(self, pod, node):
            return Status.unschedulable("no licence") if node.name == "b" else None

    h = Harness(NotOnB, config={"extenders": [EXTENDER]})
    h.add(node("a", cpu=64), node("b"), *gang(2, cpu=1, resources=GPU))
    h.run()
    only("b", h)
    assert (h._extender_calls, "no licence" in h.message("g-0")) == ([], True)


def test_an_urgent_pod_takes_a_members_room_rather_than_evict():
    h = run(node("a"), node("b"), node("c"), pod("x", cpu=4, nodeName="c"), *gang(2, cpu=4, resources=GPU))
    only("a", h)
    h.add(*(pod(name, cpu=4, priority=9) for name in "uv"))
    h.run()
    assert (h.evicted, {h.node_of("u"), h.node_of("v")}) == ([], {"a", "b"})


def test_nobody_is_evicted_if_room_came_during_the_call_about_victims():
    full = [node("a"), node("b"), pod("x", cpu=4, nodeName="a"), pod("y", cpu=4, nodeName="b", priority=1)]
    h = run(*full, pod("p", cpu=4, priority=9, resources=GPU))
    h.delete(pod("x"))
    answer(h, victims={"b": [h.pod("y").uid]})
    answer(h)
    assert (h.evicted, h.node_of("p")) == ([], "a")


def test_a_preemptor_keeps_its_room_through_a_few_errors_but_not_for_ever():
    h = Harness(config={"extenders": [{**EXTENDER, "preemptVerb": ""}]})
    h.add(
        node("a"),
        pod("x", cpu=4, nodeName="a"),
        pod("p", cpu=4, priority=9, resources=GPU),
        pod("low", cpu=4),
    )
    h.run()
    finish_evictions(h)
    errors = 0
    while not h.node_of("low") and errors < 20:
        answer(h, error="no answer")
        errors += 1
        if not h.node_of("low"):
            h.advance(10)
            h.run()
    assert errors == 6


def test_many_holds_do_not_make_its_pods_too_costly():
    class Holder(Plugin):
        def filter(self, pod, node):
            return None

    h = Harness(Holder, config={"extenders": [EXTENDER]}, validate=False, check_hints=False)
    h.add(node("n", cpu=9999, pods=9999), pod("p", resources=GPU))
    for i in range(3000):
        h.plugin(Holder).scheduler.hold_resources(f"default/job:{i}", "n", {"cpu": 1}, None)
    h.run()
    assert len(h._extender_calls) == 1


def test_a_preemptor_whose_plan_was_spoilt_during_the_call_asks_again():
    h = run(node("n"), pod("x", cpu=2, nodeName="n"), pod("p", cpu=4, priority=9, resources=GPU))
    h.add(pod("small", cpu=1))
    h.run()
    answer(h, victims={"n": [h.pod("x").uid]})
    h.advance(1)
    h.run()
    assert (h.evicted, [len(call.plans[0].victims) for call in h._extender_calls]) == ([], [2])


def test_its_name_in_messages_holds_no_password():
    assert load_settings({"extenders": [EXTENDER]}).extenders[0].name == "extender http://127.0.0.1:1"
