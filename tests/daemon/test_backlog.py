"""Writes that can wait."""

import asyncio
from types import SimpleNamespace

import pytest

from moorage.daemon import backlog as backlog_module
from moorage.daemon import recorder as recorder_module
from moorage.daemon.backlog import Backlog
from moorage.daemon.recorder import Recorder
from moorage.engine.commands import Notify
from moorage.kube.complaints import Complaints
from moorage.kube.errors import RequestError
from moorage.model.meta import Metadata
from moorage.model.pod import Pod


async def written_by(backlog, written, count):
    running = asyncio.create_task(backlog.run())
    try:
        return [await asyncio.wait_for(written.get(), 10) for _ in range(count)]
    finally:
        running.cancel()
        await asyncio.wait([running])


async def test_nothing_is_written_while_it_must_give_way_and_a_newer_item_replaces_the_older():
    written, asked = asyncio.Queue(), []

    def must_give_way():
        asked.append(len(backlog))
        return len(asked) <= 3

    backlog = Backlog(written.put, 1, must_give_way, patience=60)
    for key, item in [("a", "old"), ("b", "other"), ("a", "new")]:
        backlog.put("ns", key, item)
    assert await written_by(backlog, written, 2) == ["new", "other"]
    assert asked[:4] == [2, 2, 2, 2]


async def test_an_endless_burst_starves_nothing():
    written = asyncio.Queue()
    backlog = Backlog(written.put, 1, lambda: True, patience=0.05)
    backlog.put("ns", "a", "item")
    assert await written_by(backlog, written, 1) == ["item"]


async def test_an_item_that_keeps_failing_holds_up_no_other():
    written = asyncio.Queue()

    async def write(item):
        await written.put(item)
        if item == "bad":
            raise RequestError(500, "no")

    backlog = Backlog(write, 1, lambda: False, patience=60)
    backlog.put("ns", 1, "bad")
    backlog.put("ns", 2, "good")
    assert await written_by(backlog, written, 3) == ["bad", "good", "bad"]


async def test_namespaces_take_turns():
    written = asyncio.Queue()
    backlog = Backlog(written.put, 1, lambda: False, patience=60)
    for name in ["a1", "a2", "a3", "b1", "b2"]:
        backlog.put(name[0], name, name)
    assert await written_by(backlog, written, 5) == ["a1", "b1", "a2", "b2", "a3"]


@pytest.mark.parametrize("trouble", ["hang", "fail"])
async def test_a_namespace_whose_writes_hang_or_fail_leaves_the_writers_to_others(trouble):
    written = asyncio.Queue()

    async def write(item):
        if item != "bad":
            return await written.put(item)
        if trouble == "hang":
            await asyncio.Event().wait()
        raise RequestError(429, "no", retry_after=60)

    backlog = Backlog(write, 2, lambda: False, patience=60)
    for number in range(20):
        backlog.put("tenant", number, "bad")
        backlog.put("other", number, "good")
    assert await written_by(backlog, written, 20) == ["good"] * 20
    assert not backlog.busy


@pytest.fixture
def recorder():
    server, events = SimpleNamespace(complaints=Complaints()), SimpleNamespace(slots=1)
    return Recorder(SimpleNamespace(server=server, events=events), lambda: True)


def warning(uid, note):
    return Notify(
        Pod(metadata=Metadata(uid=uid)), "Warning", "FailedScheduling", "Scheduling", note, "moorage"
    )


def test_a_repeated_warning_is_folded_until_some_minutes_have_passed(recorder, monkeypatch):
    waiting = []
    for now, note in [(0, "no cpu"), (10, "no cpu"), (20, "no memory"), (400, "no cpu")]:
        monkeypatch.setattr(recorder_module, "monotonic", lambda now=now: now)
        recorder.record(warning("a", note))
        waiting.append(recorder.unwritten)
        recorder._others.clear()
    assert (waiting, recorder.outcomes["folded"]) == ([1, 0, 1, 1], 1)


async def test_in_a_long_burst_a_warning_passes_earlier_scheduled_events_which_follow_in_the_end(monkeypatch):
    now, written = 0, asyncio.Queue()
    monkeypatch.setattr(backlog_module, "monotonic", lambda: now)
    monkeypatch.setattr(Recorder, "_write", lambda self, event: written.put(event.reason))
    recorder = Recorder(SimpleNamespace(events=SimpleNamespace(slots=1)), lambda: True)
    refused = warning("a", "no cpu")
    recorder.record(Notify(refused.pod, "Normal", "Scheduled", "Binding", "bound", "moorage"))
    recorder.record(refused)
    running = asyncio.create_task(recorder.run())
    try:
        now = 30
        assert (await asyncio.wait_for(written.get(), 10), recorder.unwritten) == ("FailedScheduling", 1)
        now = 120
        assert (await asyncio.wait_for(written.get(), 10), recorder.unwritten) == ("Scheduled", 0)
    finally:
        running.cancel()
        await asyncio.wait([running])


def test_the_largest_burst_drops_no_event_and_what_is_past_the_bound_is_counted(recorder):
    for number in range(150_000):
        refused = warning(str(number), "no cpu")
        recorder.record(refused)
        recorder.record(Notify(refused.pod, "Normal", "Scheduled", "Binding", "bound", "moorage"))
    assert recorder.outcomes["dropped"] == 0
    recorder.record(warning("one more", "no cpu"))
    assert (recorder.unwritten, recorder.outcomes["dropped"]) == (300_000, 1)


def test_news_that_a_pod_still_waits_is_not_written_after_its_binding(recorder):
    pod = warning("a", "").pod
    recorder.record(Notify(pod, "Normal", "StillWaiting", "Scheduling", "Waiting", "moorage"))
    recorder.record(Notify(pod, "Normal", "Scheduled", "Binding", "bound", "moorage"))
    assert (recorder.unwritten, recorder.outcomes["folded"], recorder.outcomes["dropped"]) == (1, 1, 0)


def test_a_namespace_that_fills_the_backlog_loses_its_own_events(recorder, monkeypatch):
    monkeypatch.setattr(recorder_module, "CAPACITY", 3)
    other = Pod(metadata=Metadata(namespace="other", uid="b"))
    for number in range(6):
        recorder.record(warning(str(number), "no cpu"))
        if number == 3:
            recorder.record(Notify(other, "Warning", "FailedScheduling", "Scheduling", "no cpu", "moorage"))
    assert recorder.unwritten == 3
    assert recorder._others.holds("other", ("b", "FailedScheduling"))
