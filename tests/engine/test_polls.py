"""A plugin's outside data: no pod is placed on a guess about it."""

import asyncio

import pytest

from moorage import Node, Plugin, Status
from moorage.testing import ConfigError, Harness, node, pod
from moorage.testing.missing_hints import MissingHint


class Fed(Plugin):
    _source = ("hot",)

    async def poll(self, api):
        if isinstance(self._source, BaseException):
            raise self._source
        before, self._hot = getattr(self, "_hot", None), self._source
        return before != self._hot


class Filtering(Fed):
    def pre_filter(self, pod):
        return Status.skip() if "exempt" in pod.labels else None

    def filter(self, pod, node):
        return Status.unresolvable("rack too hot") if node.name in self._hot else None

    def events(self):
        return ()


class Scoring(Fed):
    def score(self, pod, node):
        return 0 if node.name in self._hot else 100


def fed(plugin, *names, **args):
    h = Harness(plugin, config={"profiles": [{"pluginConfig": [{"name": plugin.name, "args": args}]}]})
    h.add(*(node(name, cpu=64 if name == "hot" else 4) for name in names), pod("p", cpu=1))
    return h


def poll(h, source):
    h.plugin(Fed)._source = source
    h.poll()
    return h.run()


def test_pods_that_it_does_not_skip_wait_for_the_first_success_and_are_told_each_error():
    h = fed(Filtering, "hot", "cool")
    h.add(pod("exempt", labels={"exempt": ""}))
    h.run()
    assert h.node_of("exempt")
    assert "the plugin Filtering has no fresh data: its first poll has not ended" in h.message("p")
    assert poll(h, OSError("no route")) == ["p"]
    assert "Filtering.poll raised OSError: no route" in h.message("p")
    assert poll(h, OSError("no route")) == []
    poll(h, ("hot",))
    assert h.node_of("p") == "cool"


def test_only_a_change_wakes_the_pods_that_it_refused():
    h = fed(Filtering, "hot")
    assert [poll(h, ("hot",)), poll(h, ("hot",)), poll(h, ())] == [["p"], [], ["p"]]
    assert h.node_of("p") == "hot"


def test_the_last_reading_serves_until_it_is_stale_and_any_success_then_wakes():
    h = fed(Filtering, "hot", "cool", staleSeconds=60)
    poll(h, ("hot",))
    for name, seconds, home in (("early", 59, "cool"), ("late", 1, None)):
        h.advance(seconds)
        h.add(pod(name))
        poll(h, SystemExit(1))
        assert h.node_of(name) == home
    poll(h, ("hot",))
    assert h.node_of("late") == "cool"


def test_a_plugin_with_no_filter_is_left_out_meanwhile():
    h = fed(Scoring, "hot", "cool")
    h.run()
    h.add(pod("later", cpu=1))
    poll(h, ("hot",))
    assert (h.node_of("p"), h.node_of("later"), h.problems) == ("hot", "cool", [])


def test_a_pre_filter_that_is_all_its_rule_is_not_waived():
    class Freeze(Fed):
        def pre_filter(self, pod):
            return None

    h = fed(Freeze, "n")
    h.run()
    assert "has no fresh data" in h.message("p")


def test_the_harness_sees_a_change_that_poll_does_not_report():
    class Silent(Filtering):
        async def poll(self, api):
            await super().poll(api)

    h = fed(Silent, "hot")
    poll(h, ("hot",))
    with pytest.raises(MissingHint, match="return True from poll"):
        poll(h, ())


@pytest.mark.parametrize("url", ["me:SECRET@h/x", "me:SE/C RET@SECRET@h/x", "SECRET@h/x", "h/x?token=SECRET"])
def test_an_error_loses_its_credentials(url):
    h = fed(Filtering, "n")
    poll(h, ValueError(f"cannot get 'http://{url}' today"))
    assert h.problems == ["Filtering.poll raised ValueError: cannot get 'http://h/x' today"]


def test_it_reads_may_not_write_and_is_given_up_if_it_hangs():
    class Steps(Filtering):
        async def poll(self, api):
            self.read = await api.get(Node, "n")
            await (api.delete(Node, "n") if self._source else asyncio.Event().wait())

    h = fed(Steps, "n", pollSeconds=0.01, staleSeconds=0.02)
    poll(h, True)
    poll(h, False)
    assert h.plugin(Steps).read.name == "n"
    assert ["may only read" in h.problems[0], "did not end within 0.02 s" in h.problems[1]] == [True, True]


@pytest.mark.parametrize("args", [{"pollSeconds": 0}, {"pollSeconds": 300}, {"staleSeconds": "soon"}])
def test_wrong_times_stop_the_start(args):
    with pytest.raises(ConfigError, match="Seconds"):
        fed(Filtering, **args)
