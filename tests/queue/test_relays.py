"""Room for one of many alike entries costs one attempt, and strands none."""

from random import Random

import pytest

from moorage.testing import Harness, node, pod
from moorage_plugins.reservations import Reservations
from moorage_queue import Place, SchedulingQueue, Signal
from moorage_queue.calls import MAX_CALLS


class Room:
    """Items are alike. The first letter of each is its bucket, and with `ranks` its lane."""

    def __init__(self, *items, ranks=None):
        lanes = {"lane_of": lambda item: item[0], "lane_rank": ranks.get} if ranks else {}
        self.queue = SchedulingQueue(lambda item: item[1:], lambda item: None, likeness=lambda *_: 1, **lanes)
        self.free, self.now = 0, 0
        for item in items:
            self.queue.add(item, item, item[0])
        self.attempts()
        self.wait(20)

    def wait(self, seconds):
        self.queue.tick(now := self.now + seconds)
        self.now = now

    def give(self, places):
        self.free += places
        self.queue.notify(Signal("room", {"fit": lambda item: self.free > 0}))

    def attempts(self, refusing=()):
        made = []
        while (entry := self.queue.pop()) or self.queue.is_behind:
            if entry is None:
                continue
            made.append(entry.key)
            if self.free and entry.key not in refusing:
                self.free -= 1
                self.queue.remove(entry.key)
            else:
                self.queue.refuse(entry.key, {"fit": False})
        return made


def test_as_many_are_tried_as_there_is_room_for():
    room = Room("a1", "b2", "a3", "c4", "a5")
    room.give(3)
    assert room.attempts() == ["a1", "b2", "a3"]
    assert room.queue.counts()["unschedulable"] == 2


def test_one_that_is_refused_or_removed_passes_the_room_on():
    room = Room("a1", "a2", "a3", "a4", "a5")
    room.give(1)
    room.queue.remove("a1")
    assert room.queue.is_in_line(room.queue.get("a4"))
    room.queue.remove("a3")
    assert room.attempts(refusing={"a2"}) == ["a2", "a4"]
    assert not room.queue.is_in_line(room.queue.get("a5"))


def test_a_paused_bucket_holds_up_no_other_and_keeps_its_turn():
    room = Room("a1", "a2", "b3")
    room.queue.pause({"a"})
    room.give(3)
    assert room.attempts() == ["b3"]
    room.queue.pause(set())
    assert room.attempts() == ["a1", "a2"]


def test_lanes_go_by_their_rank():
    room = Room("a1", "a2", "b3", "b4", ranks={"a": 2, "b": 1})
    room.give(2)
    assert room.attempts()[:2] == ["b3", "b4"]
    assert [entry.key for entry in room.queue] == ["a1", "a2"]


@pytest.mark.parametrize("seed", range(40))
def test_no_entry_stays_parked_beside_room(seed):
    random, ranks = Random(seed), {"a": 1, "b": 2, "c": 3}
    items = [f"{random.choice('abc')}{at:03}" for at in range(200)]
    room = Room(*items, ranks=ranks if seed % 2 else None)
    for _ in range(30):
        for _ in range(random.choice([1, 1, 3, MAX_CALLS + 5])):
            room.give(random.choice([0, 0, 0, 0, 1, 2]))
            room.queue.refile(random.choice(items))
        room.queue.remove(random.choice(items))
        room.queue.activate(random.choice(items))
        room.wait(random.choice([0, 1, 20]))
        room.attempts()
        assert not room.free or not list(room.queue)
        assert all(entry.place is Place.UNSCHEDULABLE for entry in room.queue)


def test_room_that_is_held_wakes_others_once_to_tell_them_and_then_when_the_hold_ends():
    h, job = Harness(Reservations, check_hints=True), {"restartPolicy": "Never"}
    h.add(node("n", cpu=3), *(pod(f"running-{at}", cpu=1, nodeName="n", **job) for at in range(3)))
    h.add(pod("large", cpu=3, **job), *(pod(f"small-{at}", cpu=1, **job) for at in range(5)))
    h.run()
    h.advance(601)
    h.run()
    h.delete(pod("running-0"))
    h.run()
    assert "reserved for pod large" in h.message("small-4")
    h.delete(pod("running-1"))
    assert set(h.run()) <= {"large"}
    h.delete(pod("large"))
    h.run()
    assert [h.node_of(f"small-{at}") for at in range(5)] == ["n", "n", None, None, None]
