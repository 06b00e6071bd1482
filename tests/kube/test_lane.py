"""How a lane shares its slots among namespaces."""

import asyncio
from collections import Counter

import pytest

from moorage.kube import slots
from moorage.kube.lane import Lane


class Pool:
    """Requests hang in every namespace but `prompt`, until `released` is set."""

    def __init__(self):
        self.sent, self.released = Counter(), asyncio.Event()

    async def request(self, method, path, body, media):
        namespace = path.split("/")[4]
        self.sent[namespace] += 1
        if namespace != "prompt":
            await self.released.wait()


@pytest.fixture
def lane(monkeypatch):
    monkeypatch.setattr(slots, "SLOW_SECONDS", 0.02)
    monkeypatch.setattr(slots, "REVIEW_SECONDS", 0.005)
    return Lane(Pool(), 4, None)


def send(lane, namespace, count):
    path = f"/api/v1/namespaces/{namespace}/pods"
    return [asyncio.create_task(lane.request("POST", path)) for _ in range(count)]


async def test_namespaces_that_hang_keep_to_their_share_and_others_pass(lane):
    hung = [task for namespace in "abc" for task in send(lane, namespace, 50)]
    await asyncio.wait_for(asyncio.gather(*send(lane, "prompt", 50)), 10)
    assert lane.backed_up == set("abc")
    assert max(lane.pool.sent[namespace] for namespace in "abc") == 4
    assert lane.ordinary_load == 0

    lane.pool.released.set()
    await asyncio.wait_for(asyncio.gather(*hung), 10)
    assert (lane.load, lane.slow) == (0, set())


async def test_cancelled_requests_leak_no_slot(lane):
    hung = send(lane, "a", 20)
    await asyncio.sleep(0)
    for task in hung:
        task.cancel()
    await asyncio.wait(hung)
    assert (lane.load, lane.backed_up) == (0, set())
    again = send(lane, "b", 4)
    await asyncio.sleep(0)
    assert lane.pool.sent["b"] == 4
    lane.pool.released.set()
    await asyncio.wait(again)
