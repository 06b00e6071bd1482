"""Puts the engine's questions to the extenders, each in a task of its own, and brings back their advice."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import anyio
from msgspec.structs import replace

from moorage.daemon.extenders import verbs
from moorage.daemon.extenders.client import ExtenderClient, ExtenderError
from moorage.daemon.store import EngineStore
from moorage.daemon.tasks import Tasks
from moorage.engine.commands import CallExtenders, Proposal
from moorage.engine.extenders.results import ExtenderResult
from moorage.framework.config.extenders import Extender
from moorage.framework.status import Status
from moorage.kube.complaints import Complaints
from moorage.model.pod import Pod

# How long a pod keeps its room after a bind call whose outcome is unknown, for the watch to settle it.
DOUBT_SECONDS = 60


class ExtenderCaller:
    def __init__(self, store: EngineStore, complaints: Complaints) -> None:
        self._extenders = store.engine.settings.extenders
        self.client = ExtenderClient(self._extenders)
        self._store, self._complaints = store, complaints
        self.tasks = Tasks(store.fail)
        self._confirmed: dict[str, asyncio.Event] = {}

    def start(self, command: CallExtenders) -> None:
        self.tasks.start(self._run(command))

    def binder_of(self, pod: Pod) -> Extender | None:
        return next((each for each in self._extenders if each.spec.bind_verb and each.concerns(pod)), None)

    async def bind(self, extender: Extender, pod: Pod) -> Status | None:
        """It is not asked twice: binding may do more there than write the Binding."""
        confirmed = self._confirmed[pod.uid] = asyncio.Event()
        try:
            await verbs.bind(self.client, extender, pod)
        except ExtenderError as error:
            with anyio.move_on_after(DOUBT_SECONDS if error.in_doubt else 0):
                await confirmed.wait()
            return None if confirmed.is_set() else Status.error(str(error))
        finally:
            del self._confirmed[pod.uid]
        return None

    def confirm(self, pod: Pod) -> None:
        if confirmed := self._confirmed.get(pod.uid):
            confirmed.set()

    async def _run(self, command: CallExtenders) -> None:
        try:
            result = await (self._about_victims(command) if command.plans else self._about_nodes(command))
        except ExtenderError as error:
            result = ExtenderResult(error=str(error))
        self._store.extenders_answered(command, result)

    async def _about_nodes(self, command: CallExtenders) -> ExtenderResult:
        result, nodes = ExtenderResult(), command.nodes
        for extender in command.extenders:
            if extender.spec.filter_verb and nodes:
                with self._ignoring(extender.spec.ignorable):
                    result.refused |= await verbs.filter_nodes(self.client, extender, command.pod, nodes)
                nodes = [node for node in nodes if node.name not in result.refused]

        async def add_scores(extender: Extender) -> None:
            with self._ignoring(True):
                scores = await verbs.prioritize(self.client, extender, command.pod, nodes)
                for name, score in scores.items():
                    result.scores[name] = result.scores.get(name, 0) + score

        if len(nodes) > 1:
            await asyncio.gather(
                *(add_scores(each) for each in command.extenders if each.spec.prioritize_verb)
            )
        return result

    async def _about_victims(self, command: CallExtenders) -> ExtenderResult:
        plans = list(command.plans)
        for extender in command.extenders:
            with self._ignoring(extender.spec.ignorable):
                kept = await verbs.preempt(self.client, extender, command.pod, plans) if plans else {}
                plans = [
                    self._with_victims(plan, kept[plan.node_name]) for plan in plans if plan.node_name in kept
                ]
        return ExtenderResult(victims={plan.node_name: [pod.uid for pod in plan.victims] for plan in plans})

    def _with_victims(self, plan: Proposal, uids: Collection[str]) -> Proposal:
        """An extender may name other pods of the node than it was offered."""
        pods = self._store.engine.cluster.pods_on(plan.node_name)
        return replace(plan, victims=[pod for pod in pods if pod.uid in uids])

    @contextmanager
    def _ignoring(self, ignorable: bool) -> Iterator[None]:
        try:
            yield
        except ExtenderError as error:
            if not ignorable:
                raise
            self._complaints.warn("an extender failed, and is passed over", error=str(error))
