"""The queue by itself, holding plain strings."""

from moorage_queue import Heap, Place, SchedulingQueue, Signal
from moorage_queue.flight import MAX_SIGNALS


def queue_with(*items):
    queue = SchedulingQueue(order=str, gate=lambda item: None)
    for item in items:
        queue.add(item, item)
    return queue


def test_the_sweep_frees_what_a_wrong_hint_left_parked():
    queue = queue_with("a")
    queue.refuse(queue.pop().key, {"plugin": False})
    assert queue.deadline == 300
    queue.tick(299)
    assert queue.pop() is None
    queue.tick(300)
    assert queue.pop().key == "a"


def test_an_event_asks_nothing_about_items_that_others_refused():
    queue = queue_with("a", "b")
    queue.refuse(queue.pop().key, {"one": False})
    queue.refuse(queue.pop().key, {"other": False})
    asked = []
    queue.notify(Signal("event", {"one": asked.append}))
    assert asked == ["a"]


def test_a_long_flight_keeps_a_bounded_log_and_misses_nothing():
    queue = queue_with("a")
    entry = queue.pop()
    queue.notify(Signal("the cure", {"plugin": lambda item: True}))
    for _ in range(MAX_SIGNALS):
        queue.notify(Signal("noise", {}))
    assert queue.events_kept == MAX_SIGNALS
    queue.refuse("a", {"plugin": False})
    assert entry.place is Place.BACKOFF


def test_a_heap_follows_new_ranks_and_removals():
    heap = Heap()
    for turn in range(200):
        heap.push("moving", -turn)
        heap.push(turn, turn)
        heap.discard(turn - 1)
    assert [heap.pop_up_to(1000) for _ in range(3)] == ["moving", 199, None]


def test_one_item_says_no_for_all_that_are_alike_and_each_says_yes_for_itself():
    queue = SchedulingQueue(order=str, gate=lambda item: None, likeness=lambda refuser, item: item[0])
    for item in ("a1", "a2", "a3", "b1", "b2"):
        queue.add(item, item)
        queue.refuse(queue.pop().key, {"plugin": False})
    asked = []
    queue.notify(Signal("event", {"plugin": lambda item: asked.append(item) or item[0] == "b"}, cause="b1"))
    assert [item for item in asked if item[0] == "a"] == ["a1"]
    assert [entry.key for entry in queue if entry.place is Place.BACKOFF] == ["b2"]


def test_it_tells_when_only_buckets_in_debt_have_items_ready():
    queue = queue_with("a", "b")
    assert not queue.only_debtors_are_ready
    queue.charge(queue.pop(), 0.1)
    assert queue.only_debtors_are_ready
    queue.add("c", "c", bucket="another")
    assert not queue.only_debtors_are_ready
