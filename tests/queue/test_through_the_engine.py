"""How the status of a refusal and the answer of a hint decide where a pod goes. The sweep is off."""

import pytest

from moorage import Change, Node, On, Plugin, Status
from moorage.testing import Harness, node, pod


def refuser(name, status):
    """Refuses the node of its name until that is labelled ready. Its hint does as the node `signal` says."""

    class Refuser(Plugin):
        def filter(self, pod, node):
            return status if pod.name == "p" and node.name == name and "ready" not in node.labels else None

        def events(self):
            yield On(Node, Change.LABELS, lambda pod, old, new: new.labels.get(name) == "queue")

    Refuser.name = name
    return Refuser


PENDING = refuser("pending", Status.pending("being prepared"))
UNSCHEDULABLE = refuser("unschedulable", Status.unschedulable("no"))


def parked(*plugins):
    h = Harness(*plugins)
    h.add(*(node(plugin.name) for plugin in plugins), node("signal", unschedulable=True), pod("p"))
    h.run()
    assert h.place_in_queue("p") == "unschedulable"
    return h


def signal(h, **labels):
    h.patch(node("signal"), metadata={"labels": {"at": str(h.now), **labels}})


def backoff_served_after(h):
    start = h.now
    while h.place_in_queue("p") == "backoff":
        h.advance(1)
    return h.now - start


@pytest.mark.parametrize(
    ("pending", "unschedulable", "place"),
    [
        ("queue", "queue", "active"),
        ("queue", "skip", "active"),
        ("skip", "queue", "backoff"),
        ("skip", "skip", "unschedulable"),
    ],
)
def test_with_one_refusal_of_each_kind_the_pending_plugins_queue_wins(pending, unschedulable, place):
    h = parked(PENDING, UNSCHEDULABLE)
    signal(h, pending=pending, unschedulable=unschedulable)
    assert h.place_in_queue("p") == place


def test_a_pending_pod_goes_straight_to_active_every_time():
    h = parked(PENDING)
    for turn in range(5):
        signal(h, pending="queue", turn=str(turn))
        assert h.place_in_queue("p") == "active"
        assert h.run() == ["p"]


def test_an_unschedulable_pod_serves_its_backoff_while_others_are_active():
    h = parked(UNSCHEDULABLE)
    h.add(pod("a"), pod("b"), pod("c"))
    signal(h, unschedulable="queue")
    assert h.step().pod.name == "a"
    h.advance(1)
    assert h.run() == ["p", "b", "c"]


def test_a_refused_pod_goes_early_when_nothing_is_active():
    h = parked(UNSCHEDULABLE)
    h.add(pod("other"))
    signal(h, unschedulable="queue")
    assert h.run() == ["other", "p"]


def test_the_backoff_doubles_up_to_its_limit():
    h = parked(UNSCHEDULABLE)
    waits = []
    for _ in range(6):
        signal(h, unschedulable="queue")
        waits.append(backoff_served_after(h))
        h.run()
    assert waits == [1, 2, 4, 8, 10, 10]


def test_an_error_needs_no_event_and_is_never_popped_early():
    h = Harness(refuser("n", Status.error("database down")))
    h.add(node("n"), pod("p"))
    assert h.run() == ["p"]
    assert h.message("p") == "n.filter failed: database down"
    assert backoff_served_after(h) == 1
    assert h.run() == ["p"]


def test_a_hint_that_raises_counts_as_queue():
    class Clumsy(UNSCHEDULABLE):
        name = "unschedulable"

        def events(self):
            yield On(Node, Change.LABELS, lambda pod, old, new: 1 / 0)

    h = parked(Clumsy)
    signal(h)
    assert h.run() == ["p"]
    assert "ZeroDivisionError" in h.problems[0]


def test_a_plugin_that_declares_no_events_is_woken_by_any_and_through_backoff():
    class Silent(Plugin):
        def filter(self, pod, node):
            return Status.pending("later")

    h = parked(Silent)
    assert h.run() == []  # Not by the write of its own condition.
    h.add(pod("stranger", nodeName="signal"))
    assert h.place_in_queue("p") == "backoff"


def test_a_pods_own_assume_and_forget_never_wake_it():
    class Silent(Plugin):
        pass

    h = Harness(Silent)
    h.auto_bind = False
    h.add(node("n"), pod("p"))
    h.run()
    h.finish_binding("p", Status.unschedulable("no"), plugin="Silent")
    assert h.place_in_queue("p") == "unschedulable"


@pytest.mark.parametrize(("answer", "place"), [("queue", "backoff"), ("skip", "unschedulable")])
def test_an_event_in_flight_is_replayed_when_the_pod_comes_back_and_then_released(answer, place):
    h = Harness(UNSCHEDULABLE)
    h.auto_bind = False
    h.add(node("signal"), pod("p"))
    h.run()
    signal(h, unschedulable=answer)
    assert h.engine.queue.events_kept > 0
    h.finish_binding("p", Status.unschedulable("no"), plugin="unschedulable")
    assert h.place_in_queue("p") == place
    assert h.engine.queue.events_kept == 0


def test_a_plugin_can_activate_a_pod_itself():
    h = parked(UNSCHEDULABLE)
    h.engine.profiles["moorage"].filter[0].scheduler.activate(h.pod("p"))
    h.advance(0)
    assert h.place_in_queue("p") == "active"


def test_priority_goes_first_and_then_age():
    h = Harness()
    for name, priority in [("old", 0), ("young", 0), ("urgent", 9)]:
        h.add(pod(name, priority=priority))
        h.advance(1)
    assert h.run() == ["urgent", "old", "young"]


def test_freed_room_goes_to_the_higher_pod_even_while_it_backs_off():
    h = Harness()
    h.add(node("n", cpu=4), pod("hog", cpu=4, nodeName="n", priority=100), pod("low", cpu=4))
    h.run()
    h.advance(60)
    h.add(pod("high", cpu=4, priority=50))
    h.run()
    h.delete(pod("hog"))
    h.run()
    assert (h.node_of("high"), h.node_of("low")) == ("n", None)
