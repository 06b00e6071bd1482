import pytest
from aiohttp import test_utils, web

from moorage.testing import ConfigError, Harness, node, pod
from moorage_examples.load_aware import LoadAware


class Prometheus:
    """Answers instant queries on loopback."""

    def __init__(self):
        self.loads, self.status, self.body = {}, 200, None

    async def query(self, request):
        assert request.query["query"] == LoadAware.query
        result = [{"metric": {"instance": name}, "value": [1.5, load]} for name, load in self.loads.items()]
        reply = {"status": "success", "data": {"resultType": "vector", "result": result}}
        return web.json_response(self.body or reply, status=self.status)


def harness(**args):
    return Harness(LoadAware, config={"profiles": [{"pluginConfig": [{"name": "LoadAware", "args": args}]}]})


@pytest.fixture
def prometheus():
    return Prometheus()


@pytest.fixture
async def h(prometheus):
    app = web.Application()
    app.router.add_get("/api/v1/query", prometheus.query)
    async with test_utils.TestServer(app, host="127.0.0.1") as server:
        h = harness(url=f"http://user:secret@127.0.0.1:{server.port}/")
        h.add(node("a"), node("b"), node("c"))
        yield h


def scores(h):
    h.add(pod("probe"))
    h.run()
    return {name: each.get("LoadAware") for name, each in h.decision("probe").node_scores().items()}


async def test_pods_follow_the_load(h, prometheus):
    for loads, idlest in [(("0.9", "0.1", "0.5"), "b"), (("0.2", "0.8", "0.5"), "a")]:
        prometheus.loads = dict(zip("abc", loads, strict=True))
        await h.poll_async()
        h.add(pod("web"))
        h.run()
        assert h.node_of("web") == idlest


async def test_a_node_without_a_number_is_average_and_a_load_past_one_is_one(h, prometheus):
    prometheus.loads = {"a": "0.5", "b": "1.7", "c": "NaN"}
    await h.poll_async()
    assert scores(h) == {"a": 50, "b": 0, "c": 25}


@pytest.mark.parametrize(
    ("fault", "logged"),
    [
        ({"status": 503}, "ClientResponseError: 503"),
        ({"body": {"data": "?"}}, "raised TypeError"),
        ({"loads": {}}, "no sample has a number and the label 'instance'"),
    ],
)
async def test_in_an_outage_the_last_reading_serves_until_it_is_too_old(h, prometheus, fault, logged):
    prometheus.loads = {"a": "0.25"}
    await h.poll_async()
    vars(prometheus).update(fault)
    await h.poll_async()
    assert scores(h)["a"] == 75
    assert logged in h.problems[-1]
    assert "secret" not in str(h.problems)
    h.advance(121)
    assert not any(scores(h).values())
    assert h.node_of("probe")


def test_there_is_no_default_address():
    with pytest.raises(ConfigError, match="LoadAware needs the argument 'url'"):
        harness()
