"""A plugin's outside data: no pod is placed on a guess about it."""

import asyncio
import contextlib
import threading

import pytest

from moorage import Node, Plugin, Status
from moorage.testing import ConfigError, Harness, node, pod
from moorage.testing.missing_hints import MissingHint
from moorage.whatif.polling import poll_plugins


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


AGREEING = {
    "pre_enqueue": lambda self, pod: None,
    "pre_filter": lambda self, pod: None,
    "reserve": lambda self, pod, node: None,
    "permit": lambda self, pod, node: None,
    "prefer": lambda self, pod, node: 0,
    "score": lambda self, pod, node: 0,
}


@pytest.mark.parametrize(
    ("hooks", "waits"),
    [
        *(
            (each, True)
            for each in ("pre_enqueue", "pre_filter", "pre_filter score", "reserve", "permit score")
        ),
        *((each, False) for each in ("pre_filter prefer", "reserve score")),
    ],
)
def test_no_hook_that_is_there_to_refuse_is_waived(hooks, waits):
    h = fed(type("Rule", (Fed,), {hook: AGREEING[hook] for hook in hooks.split()}), "n")
    h.run()
    assert "has no fresh data" in h.message("p") if waits else h.node_of("p")
    poll(h, ())
    assert h.node_of("p") == "n"


def test_nor_are_the_nodes_that_a_ranking_plugin_names():
    h = fed(type("Rule", (Fed,), {"pre_filter": lambda self, pod: {"n"}, "prefer": AGREEING["prefer"]}), "n")
    h.run()
    assert "has no fresh data" in h.message("p")


@pytest.mark.parametrize(("hook", "answer"), [("forbids_eviction", False), ("eviction_guards", ())])
@pytest.mark.parametrize("marks", [{}, {"moorage.dev/gang": "g", "moorage.dev/gang-size": "1"}])
def test_a_guard_with_no_data_lets_nobody_be_evicted(hook, answer, marks):
    h = Harness(type("Guard", (Fed,), {hook: lambda *_: answer}))
    h.add(node("n"), pod("victim", cpu=4, nodeName="n"), pod("p", cpu=4, priority=9, annotations=marks))
    h.run()
    assert not h.pod("victim").terminating
    assert "Guard has no fresh data" in h.message("p")
    poll(h, ())
    assert h.pod("victim").terminating


def test_a_preemptor_keeps_its_room_while_it_waits_for_data():
    h = Harness(Filtering)
    h.add(node("n"), pod("victim", cpu=4, nodeName="n"), pod("p", cpu=4, priority=9))
    poll(h, ())
    h.advance(121)
    h.delete(pod("victim"))
    h.add(pod("other", cpu=4, labels={"exempt": ""}))
    h.run()
    poll(h, ())
    assert (h.node_of("p"), h.node_of("other")) == ("n", None)


class Unreadable(Exception):
    def __str__(self):
        return self.missing


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (Unreadable(), "Unreadable"),
        (GeneratorExit(), "GeneratorExit"),
        (BaseExceptionGroup("some", [asyncio.CancelledError()]), "CancelledError"),
        (ExceptionGroup("some", [OSError("the cause")]), "OSError: the cause"),
        (OSError("with url: /hot?token=SECRET (refused)"), "OSError: with url: /hot (refused)"),
        (OSError("me:SECRET@h:80/"), "OSError: h:80/"),
        (OSError("nonnumeric port: 'SECRET@h'"), "OSError: nonnumeric port: 'h'"),
        (OSError(text := "http://h:90/a: why? Ask a@b.example of app:1@sha256:0"), f"OSError: {text}"),
    ],
)
def test_whatever_a_poll_raises_is_told_without_secrets(error, said):
    h = fed(Filtering, "n")
    poll(h, error)
    assert h.problems == [f"Filtering.poll raised {said}"]


def test_a_poll_that_swallows_its_time_out_has_failed():
    class Stubborn(Filtering):
        async def poll(self, api):
            with contextlib.suppress(BaseException):
                await asyncio.Event().wait()

    h = fed(Stubborn, "n", pollSeconds=0.01, staleSeconds=0.02)
    poll(h, ())
    assert "did not end within" in h.message("p")


def test_a_thread_that_hangs_does_not_keep_a_what_if_from_ending():
    class Threaded(Filtering):
        async def poll(self, api):
            await asyncio.to_thread(release.wait)

    release = threading.Event()
    [note] = poll_plugins(fed(Threaded, "n", pollSeconds=0.01, staleSeconds=0.02).engine, None, live=False)
    release.set()
    assert "did not end within" in note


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
