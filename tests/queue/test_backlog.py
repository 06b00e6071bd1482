"""No event makes a long step, whatever is parked, and what is put off is not lost."""

import sys
from typing import ClassVar

import pytest

from moorage import Change, Kind, Node, Object, On, Plugin, Status, Watch
from moorage.testing import Harness, node, pod
from moorage_queue import Place, SchedulingQueue, Signal
from moorage_queue.backlog import PER_TURN, PlainMeter
from moorage_queue.calls import MAX_BACKLOG

MANY = 5000
YES = {"plugin": lambda item: True}


def crowded():
    meter = PlainMeter()
    queue = SchedulingQueue(order=int, gate=lambda item: None, meter=meter)
    for number in reversed(range(MANY)):
        queue.add(str(number), number)
        queue.refuse(queue.pop().key, {"plugin": False})
    return queue, meter


def work_off(queue, meter, now):
    """The most work in one turn."""
    most = 0
    while queue.is_behind:
        before = meter.total
        queue.tick(now)
        most = max(most, meter.total - before)
    return most


def test_thousands_are_woken_in_slices_and_in_their_order():
    queue, meter = crowded()
    before = meter.total
    queue.notify(Signal("event", YES))
    assert meter.total - before < 2 * PER_TURN
    assert queue.is_behind
    assert queue.deadline == 0
    popped = []
    while queue.is_behind or len(popped) < MANY:
        before = meter.total
        if entry := queue.pop():
            popped.append(entry.item)
        assert meter.total - before < 2 * PER_TURN
    assert popped == list(range(MANY))


@pytest.mark.parametrize("due", ["backoff", "sweep"])
def test_what_comes_due_for_thousands_at_once_is_done_in_slices(due):
    queue, meter = crowded()
    if due == "backoff":
        queue.notify(Signal("event", YES))
        work_off(queue, meter, 0)
    queue.tick(300)
    assert 0 < queue.counts()["active"] < MANY
    assert work_off(queue, meter, 300) < 2 * PER_TURN
    assert queue.counts()["active"] == MANY


def test_a_small_event_does_not_wait_behind_a_large_one():
    queue, _ = crowded()
    queue.add("x", -1)
    queue.refuse(queue.pop().key, {"other": False})
    queue.notify(Signal("large", YES))
    queue.notify(Signal("small", {"other": lambda item: True}))
    assert queue.get("x").place is Place.BACKOFF


def test_events_that_come_faster_than_they_are_worked_off_are_not_asked_about_one_by_one():
    queue, meter = crowded()
    asked = []
    for _ in range(MAX_BACKLOG + 10):
        queue.notify(Signal("event", {"plugin": lambda item: bool(meter.add(50) or asked.append(item))}))
    work_off(queue, meter, 0)
    assert len(asked) < 2 * MANY
    assert queue.counts()["backoff"] > MANY - 100


def test_a_costly_entrys_long_backoff_is_not_passed_on_to_those_woken_with_it():
    queue = SchedulingQueue(order=str, gate=lambda item: None)
    for item, cost in (("a", 10), ("b", 0)):
        queue.add(item, item)
        queue.refuse(queue.pop().key, {"plugin": False}, cost=cost)
    queue.notify(Signal("event", YES))
    assert (queue.get("a").ready_at, queue.get("b").ready_at) == (200, 1)


def test_an_entry_whose_replay_is_too_costly_is_tried_again():
    meter = PlainMeter()
    queue = SchedulingQueue(order=str, gate=lambda item: None, meter=meter)
    queue.add("a", "a")
    entry = queue.pop()
    for _ in range(1000):
        queue.notify(Signal("event", {"plugin": lambda item: bool(meter.add(1000))}))
    queue.refuse("a", {"plugin": False})
    assert entry.place is Place.BACKOFF
    assert meter.total < 2 * PER_TURN


class Ticket(Object):
    kind: ClassVar[Kind] = Kind("example.com/v1", "Ticket", "tickets", namespaced=False)


def ticket(name):
    return {"apiVersion": "example.com/v1", "kind": "Ticket", "metadata": {"name": name}}


class NeedsTicket(Plugin):
    """Its hint is slow, and reads a note of the latest change."""

    def pre_filter(self, pod):
        return None if self.cluster.get(Ticket, pod.name) else Status.unresolvable("no ticket")

    def watches(self):
        yield Watch(Ticket, lambda old, new: vars(self).update(latest=new.name))

    def events(self):
        yield On(Ticket, Change.ADD, self.is_for)

    def is_for(self, pod, old, new):
        self.cluster.spend(5000, "its ticket")
        return self.latest == pod.name


@pytest.mark.parametrize("tickets", [["p19"], ["p19", "nobody"]], ids=["asked late", "overtaken"])
def test_a_hint_that_is_put_off_loses_no_wake_up(tickets):
    h = Harness(NeedsTicket)
    h.add(node("n"), *(pod(f"p{i}") for i in range(20)))
    h.run()
    h.add(*map(ticket, tickets))
    assert h.place_in_queue("p19") == "unschedulable"
    attempted = h.run()
    assert h.node_of("p19") == "n"
    assert attempted == ["p19"] or len(tickets) > 1


def endless(plugin):
    while True:
        plugin.cluster.spend(100, "its loop")


@pytest.mark.parametrize("part", ["hint", "awaits", "touches"])
@pytest.mark.parametrize(("fault", "logged"), [(endless, False), (lambda plugin: sys.exit(), True)])
def test_a_hint_or_its_keys_that_do_not_answer_count_as_queue(part, fault, logged):
    class Faulty(Plugin):
        def filter(self, pod, node):
            return Status.unresolvable("no")

        def events(self):
            parts = {
                "hint": None,
                "awaits": lambda pod: ["a"],
                "touches": lambda old, new: ["a" if part == "hint" else "b"],
            }
            yield On(Node, Change.ADD, **parts | {part: lambda *_: fault(self)})

    h = Harness(Faulty)
    h.add(node("n"), pod("p"))
    h.run()
    h.add(node("m"))
    assert h.place_in_queue("p") == "backoff"
    assert bool(h.problems) == logged
    h.problems.clear()


def test_a_key_with_an_amount_counts_only_if_the_event_offers_as_much():
    class Sized(Plugin):
        def filter(self, pod, node):
            return Status.unresolvable("no")

        def events(self):
            yield On(
                Node,
                Change.ADD,
                awaits=lambda pod: {"size": len(pod.name)},
                touches=lambda old, new: {"size": len(new.name)},
            )

    h = Harness(Sized)
    h.add(node("n"), *map(pod, ["a", "bb", "ccc"]))
    h.run()
    h.add(node("mm"))
    assert h.run() == ["a", "bb"]
