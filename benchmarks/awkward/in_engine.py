"""Gives a case to the engine alone, and notes the CPU time of each call into it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from time import process_time

import msgspec

from benchmarks.awkward.case import Change, Delete, Patch, Row, Setting, probe
from benchmarks.awkward.costly import COSTLY, foreign_pods, lonely_pods, nodes_of, running_set
from moorage import Object
from moorage.daemon import memory
from moorage.engine.commands import Bind
from moorage.engine.engine import Engine
from moorage.framework.config import load_settings
from moorage.model.merge_patch import merged
from moorage.testing.manifests import Manifest

HEAD = ["longest call, CPU s", "which", "all calls, CPU s"]
RATIO_HEAD = ["light, CPU ms", "heavy, CPU ms", "ratio"]
NODES = 5_000
STEP_LIMIT = 0.25
RATIO_LIMIT = 2
WAVE_SECONDS = 10  # Of CPU. A wave that needs more overlaps with the next.
BACKOFF_SECONDS = 10


class Driver:
    """Bindings succeed at once. The engine's clock moves on by the CPU time that it uses."""

    def __init__(self, standing: Iterable[Manifest]) -> None:
        self.engine = Engine(load_settings(), 0)
        self.longest, self.used, self.bound = (0.0, ""), 0.0, set[str]()
        self._skipped = 0.0
        self._serial = count(1)
        memory.tune()
        self.apply(standing)
        memory.tune(len(self.engine.cluster.nodes))
        self.engine.start()

    def apply(self, changes: Iterable[Change]) -> None:
        for change in changes:
            target = change if isinstance(change, dict) else change.target
            wanted, metadata = (target["apiVersion"], target["kind"]), target["metadata"]
            for kind in {watch.kind for watch in self.engine.watches if watch.kind.kind[:2] == wanted}:
                if isinstance(change, Delete):
                    key = msgspec.convert(target, kind).key
                    self._timed("delete", partial(self.engine.delete, kind, key))
                    continue
                stored = {"metadata": {"uid": metadata["name"], "resourceVersion": str(next(self._serial))}}
                manifest = merged(
                    merged(target, change.patch) if isinstance(change, Patch) else target, stored
                )
                self._timed("upsert", partial(self._upsert, kind, msgspec.json.encode(manifest)))

    def work(self, seconds: float = WAVE_SECONDS) -> None:
        until = self.used + seconds
        while self._timed("step", self._step) and self.used < until:
            pass

    def end_backoffs(self) -> None:
        self._skipped += BACKOFF_SECONDS
        self.work()

    def _upsert(self, kind: type[Object], line: bytes) -> None:
        self.engine.upsert(msgspec.json.decode(line, type=kind))

    def _step(self) -> bool:
        self.engine.tick(self.used + self._skipped)
        return self.engine.step()

    def _timed(self, which: str, call: Callable[[], bool | None]) -> bool | None:
        began = process_time()
        result, commands = call(), self.engine.commands()
        seconds = process_time() - began
        self.longest, self.used = max(self.longest, (seconds, which)), self.used + seconds
        for command in commands:
            if isinstance(command, Bind):
                self.bound.add(command.pod.name)
                self.engine.bound(command)
                self._timed("upsert", partial(self.engine.upsert, msgspec.structs.replace(command.pod)))
        return result


def run(name: str, setting: Setting) -> Row:
    if name in RATIOS:
        return _compare(*RATIOS[name](setting))
    case = COSTLY[name](setting)
    driver, probes = Driver(case.standing), [probe(number) for number in range(len(case.waves))]
    for wave, plain in zip(case.waves, probes, strict=True):
        driver.apply([*wave, plain])
        driver.work()
        driver.end_backoffs()
    seconds, which = driver.longest
    misses = [f"a call took over {STEP_LIMIT} s"] * (seconds > STEP_LIMIT)
    if any(each["metadata"]["name"] not in driver.bound for each in probes):
        misses.append("a plain pod was not placed")
    return Row([f"{seconds:.3f}", which, f"{driver.used:.1f}"], misses)


Comparison = tuple[
    Driver, Driver, Sequence[Manifest]
]  # A light cluster, a heavy one, and the pods to give both.


def event_beside_parked(setting: Setting) -> Comparison:
    nodes = nodes_of(setting)
    few, many = (Driver([*nodes, *lonely_pods(setting.scaled(size))]) for size in (300, 3_000))
    for each in (few, many):
        each.work(float("inf"))
    return few, many, foreign_pods(1_000, nodes)


def pod_beside_seats(setting: Setting) -> Comparison:
    nodes = nodes_of(setting)

    def without_members(stable: str) -> Driver:
        owner, members = running_set(nodes, setting.scaled(3_000), {"moorage.dev/stable": stable})
        driver = Driver([*nodes, owner, *members])
        driver.apply(map(Delete, members))
        return driver

    return without_members("off"), without_members("preferred"), [probe(number) for number in range(100)]


RATIOS = {each.__name__: each for each in (event_beside_parked, pod_beside_seats)}


def _compare(light: Driver, heavy: Driver, pods: Sequence[Manifest], rounds: int = 5) -> Row:
    """The two take turns, and each one's cheapest round counts, since a machine's speed drifts."""

    def milliseconds(driver: Driver, some: Sequence[Manifest]) -> float:
        before = driver.used
        for each in some:
            driver.apply([each])
            driver.work()
        return 1000 * (driver.used - before) / len(some)

    costs = [[milliseconds(each, pods[turn::rounds]) for each in (light, heavy)] for turn in range(rounds)]
    less, more = map(min, zip(*costs, strict=True))
    misses = [f"it costs over {RATIO_LIMIT} times as much"] * (more > RATIO_LIMIT * less)
    return Row([f"{less:.3f}", f"{more:.3f}", f"{more / less:.2f}"], misses)
