"""Reviews share the scheduling loop with slices of attempts. The clock moves only by what each is said to take."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from moorage.daemon.webhook import reviewer

SLICE_SECONDS = 0.025


class BusyLoop:
    """Stands in for the store. A pod's name is the number of its review."""

    def __init__(self, costs):
        self.costs, self.now, self.turn, self.turn_of = costs, 0.0, 0, {}
        self.engine = SimpleNamespace(knows_pod=lambda key, uid: True)

    def review_binding(self, key, node_name, uid, dry_run):
        self.now += self.costs[key]
        self.turn_of[key] = self.turn
        return f"refused {key}"

    async def run(self, given_up):
        ask = reviewer.Reviewer(self, None).review
        requests = [
            SimpleNamespace(pod_key=key, pod_uid="", node_name="n", dry_run=False)
            for key in range(len(self.costs))
        ]
        reviews = [asyncio.create_task(ask(each, wait_until=float("inf"))) for each in requests]
        await asyncio.sleep(0)
        for key in given_up:
            reviews[key].cancel()
        while not all(each.done() for each in reviews):
            self.now, self.turn = self.now + SLICE_SECONDS, self.turn + 1
            await asyncio.sleep(0)
        assert {key: reviews[key].result() for key in self.turn_of} == {
            key: f"refused {key}" for key in self.turn_of
        }
        return self.turn_of


@pytest.fixture
def turns(monkeypatch):
    def of_reviews(costs, given_up=()):
        loop = BusyLoop(costs)
        monkeypatch.setattr(reviewer, "monotonic", lambda: loop.now)
        return asyncio.run(loop.run(given_up))

    return of_reviews


def test_reviews_that_wait_behind_a_long_one_do_not_each_wait_for_a_slice(turns):
    turn_of = turns([0.03, *[0.0002] * 50])
    assert list(turn_of) == list(range(51))
    assert turn_of[0] < turn_of[1] == turn_of[50]


def test_costly_reviews_leave_the_loop_to_others(turns):
    assert max(Counter(turns([0.008] * 12).values()).values()) == 3


def test_a_review_that_was_given_up_is_not_made_and_holds_up_no_other(turns):
    assert list(turns([0.03, 0.001, 0.001, 0.001], given_up=[1])) == [0, 2, 3]
