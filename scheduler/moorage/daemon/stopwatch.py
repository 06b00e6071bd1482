"""Times plugins' hooks in a sample of the steps. The other steps pay nothing, since no wrapper is in place then."""

from collections import defaultdict
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator
from functools import partial, wraps
from inspect import isgenerator
from time import perf_counter
from types import coroutine
from typing import Any, TypeVar

from moorage.daemon.metrics import Metrics
from moorage.engine.engine import Engine
from moorage.framework.hooks import HOOKS_AT, overrides
from moorage.framework.plugin import Plugin
from moorage.framework.status import Status

T = TypeVar("T")

GAP_SECONDS = 0.2  # Between samples. A quiet scheduler, or a slow one, so has every step timed.
_POINTS = ("preFilter", "filter", "postFilter", "prefer", "preScore", "score", "reserve", "permit")
_HOOKS = {hook: point[0].upper() + point[1:] for point in _POINTS for hook in HOOKS_AT[point]} | {
    "unreserve": "Unreserve",
    "normalize_score": "ScoreExtensionNormalize",
    "contention": "Filter",
    **dict.fromkeys(
        ("forbids_eviction", "offered_victims", "lost_with_victim", "eviction_guards"), "PostFilter"
    ),
}
_END = object()

Place = tuple[str, str, str]  # Profile, extension point and plugin.


class Stopwatch:
    def __init__(self, engine: Engine, metrics: Metrics) -> None:
        self._engine, self._metrics = engine, metrics
        self._due_at = self._binding_due_at = 0.0
        self._seconds: dict[Place, float] = defaultdict(float)  # Of the step under way, as is the next.
        self._statuses: dict[Place, str] = {}
        self._inner = 0.0  # Spent in hooks that the present one has called, as preemption does filters.
        plugins = (plugin for profile in engine.profiles.values() for plugin in profile.plugins)
        self._wrappers = [(vars(plugin), dict(self._wrap(plugin))) for plugin in plugins]

    def step(self, now: float) -> bool:
        """As `Engine.step`."""
        if now < self._due_at:
            return self._engine.step()
        for attributes, wrappers in self._wrappers:
            attributes.update(wrappers)
        try:
            return self._engine.step()
        finally:
            for attributes, wrappers in self._wrappers:
                for hook in wrappers:
                    del attributes[hook]
            if self._seconds:
                self._due_at = now + GAP_SECONDS
                self._observe()

    def times_binding(self, now: float) -> bool:
        """Whether the binding that begins now is one of the sample."""
        if due := now >= self._binding_due_at:
            self._binding_due_at = now + GAP_SECONDS
        return due

    def binding_hook_took(self, place: Place, status: Status | None, seconds: float) -> None:
        self._metrics.plugin_took(*place[1:], _label(status), seconds)
        self._metrics.points.labels(*place[:2], _label(status)).observe(seconds)

    def _observe(self) -> None:
        points: dict[tuple[str, str], float] = defaultdict(float)
        for place, seconds in self._seconds.items():
            self._metrics.plugin_took(*place[1:], self._statuses.get(place, "Success"), seconds)
            points[place[:2]] += seconds
        failed = {place[:2] for place, status in self._statuses.items() if status == "Error"}
        for point, seconds in points.items():
            self._metrics.points.labels(*point, "Error" if point in failed else "Success").observe(seconds)
        self._seconds.clear()
        self._statuses.clear()

    def _wrap(self, plugin: Plugin) -> Iterator[tuple[str, Callable[..., Any]]]:
        for hook, point in _HOOKS.items():
            if overrides(type(plugin), hook) and hook not in vars(plugin):
                yield hook, self._timed((plugin.scheduler.profile, point, plugin.name), getattr(plugin, hook))

    def _timed(self, place: Place, hook: Callable[..., Any]) -> Callable[..., Any]:
        def each_timed(answers: Iterable[Any]) -> Iterator[Any]:
            while (answer := self._call(place, next, answers, _END)) is not _END:
                yield answer

        @wraps(hook)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            answer = self._call(place, hook, *arguments, **keywords)
            if isinstance(answer, Status):
                self._statuses[place] = _label(answer)
            return each_timed(answer) if isgenerator(answer) else answer

        return timed

    def _call(self, place: Place, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        outer, self._inner, began = self._inner, 0.0, perf_counter()
        try:
            return function(*arguments, **keywords)
        except BaseException:
            self._statuses[place] = "Error"
            raise
        finally:
            seconds = perf_counter() - began
            self._seconds[place] += seconds - self._inner
            self._inner = outer + seconds


@coroutine
def holding_the_loop(work: Coroutine[Any, Any, T]) -> Generator[Any, Any, tuple[T, float]]:
    """Await the work, and also give the seconds for which it kept all else from running."""
    seconds, resume = 0.0, partial(work.send, None)
    while True:
        began = perf_counter()
        try:
            awaited = resume()
        except StopIteration as end:
            return end.value, seconds + perf_counter() - began
        seconds += perf_counter() - began
        try:
            resume = partial(work.send, (yield awaited))
        except BaseException as error:
            resume = partial(work.throw, error)


def _label(status: Status | None) -> str:
    return "Success" if status is None else status.code.value
