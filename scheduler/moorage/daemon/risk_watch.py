"""Keeps watch over the groups that use our rules, in slices that no scheduling has to wait for."""

import asyncio
from collections import Counter
from contextlib import suppress
from time import monotonic

from moorage.cluster.groups import Group
from moorage.cluster.work import TooCostly
from moorage.daemon.recorder import Recorder
from moorage.engine.commands import Notify
from moorage.engine.engine import Engine
from moorage.framework.finding import KINDS, Finding

SWEEP_SECONDS = 5
SLICE_SECONDS = 0.002
REST = 100  # After work it rests this many times as long, so it takes a hundredth of the loop.
LONGEST_REST_SECONDS = 2


class RiskWatch:
    def __init__(self, engine: Engine, recorder: Recorder) -> None:
        self.counts = Counter(dict.fromkeys(KINDS.items(), 0))  # By kind and severity.
        self._engine, self._recorder = engine, recorder
        self._sweeps: dict[tuple[Group, str], int] = {}  # For how many in a row each finding has stood.

    async def run(self) -> None:
        while True:
            await self._sweep()
            await asyncio.sleep(SWEEP_SECONDS)

    async def _sweep(self) -> None:
        risks, began = self._engine.risks, monotonic()
        counts, sweeps = Counter(dict.fromkeys(self.counts, 0)), {}
        for group in list(risks.groups.all()):
            if group.kind != "Pod" and risks.uses_our_rules(group):
                for finding in self._findings(group):
                    counts[finding.kind, finding.severity] += 1
                    sweeps[group, finding.kind] = self._sweeps.get((group, finding.kind), 0) + 1
                    if sweeps[group, finding.kind] == 2:  # A member's restart alone is no news.
                        self._warn(group, finding)
            if (seconds := monotonic() - began) > SLICE_SECONDS:
                await asyncio.sleep(min(REST * seconds, LONGEST_REST_SECONDS))
                began = monotonic()
        self.counts, self._sweeps = counts, sweeps

    def _findings(self, group: Group) -> list[Finding]:
        self._engine.scales.keep(next(iter(self._engine.risks.groups.members(group).values())))
        with suppress(TooCostly):
            return [each.finding for each in self._engine.risks.of(group, with_moves=False)]
        return []

    def _warn(self, group: Group, finding: Finding) -> None:
        risks = self._engine.risks
        pod = next(iter(risks.groups.members(group).values()))
        note, profile = f"{finding.kind}: {finding.message}", next(iter(self._engine.profiles))
        about = risks.owner_of(group) or pod.controller
        self._recorder.record(Notify(pod, "Warning", "PlacementAtRisk", "Auditing", note, profile, about))
