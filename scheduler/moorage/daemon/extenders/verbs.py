"""The four verbs of the extender protocol: what is sent, and how the reply is read."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from moorage.daemon.extenders.client import ExtenderClient, ExtenderError
from moorage.engine.commands import Proposal
from moorage.framework.config.extenders import Extender
from moorage.framework.status import Status
from moorage.model.meta import Object, raw_json
from moorage.model.node import Node
from moorage.model.pod import Pod

T = TypeVar("T")

Loose = dict[str, Raw]  # Go reads keys in any case, and extenders rely on that.
DROPPED = Status.unschedulable("node(s) were filtered out by an extender")


async def filter_nodes(
    client: ExtenderClient, extender: Extender, pod: Pod, nodes: Sequence[Node]
) -> dict[str, Status]:
    """The refusals, by node."""
    reply = _Reply(
        extender, await client.post(extender, extender.spec.filter_verb, _about(extender, pod, nodes), Loose)
    )
    reply.raise_its_error()
    names = reply.get("nodenames", list[str]) if extender.spec.node_cache_capable else None
    if names is None:
        listed = _Reply(extender, reply.get("nodes", Loose) or {}).get("items", list[Object]) or ()
        names = [each.name for each in listed]
    reasons = {
        name: Status.unschedulable(why)
        for name, why in (reply.get("failednodes", dict[str, str]) or {}).items()
    }
    for name, why in (reply.get("failedandunresolvablenodes", dict[str, str]) or {}).items():
        reasons[name] = Status.unresolvable(why)
    passed = set(names)
    return {node.name: reasons.get(node.name, DROPPED) for node in nodes if node.name not in passed}


async def prioritize(
    client: ExtenderClient, extender: Extender, pod: Pod, nodes: Sequence[Node]
) -> dict[str, float]:
    """Its 0 to 10 become 0 to 100, times its weight."""
    hosts = await client.post(
        extender, extender.spec.prioritize_verb, _about(extender, pod, nodes), list[Loose]
    )
    replies = (_Reply(extender, each) for each in hosts)
    worth = 10.0 * extender.spec.weight
    return {
        each.get("host", str) or "": worth * max(-(2**63), min(each.get("score", int) or 0, 2**63))
        for each in replies
    }


async def preempt(
    client: ExtenderClient, extender: Extender, pod: Pod, plans: Sequence[Proposal]
) -> dict[str, list[str]]:
    """The victims' UIDs, for each node that it agrees to."""
    by_uid = extender.spec.node_cache_capable
    victims = {
        plan.node_name: {
            "Pods": [{"UID": each.uid} if by_uid else _whole(each) for each in plan.victims],
            "NumPDBViolations": plan.broken_budgets,
        }
        for plan in plans
    }
    request = {
        "Pod": _whole(pod),
        "NodeNameToVictims": None if by_uid else victims,
        "NodeNameToMetaVictims": victims if by_uid else None,
    }
    reply = _Reply(extender, await client.post(extender, extender.spec.preempt_verb, request, Loose))
    return {
        name: [
            _Reply(extender, each).get("uid", str) or ""
            for each in _Reply(extender, kept).get("pods", list[Loose]) or ()
        ]
        for name, kept in (reply.get("nodenametometavictims", dict[str, Loose]) or {}).items()
    }


async def bind(client: ExtenderClient, extender: Extender, pod: Pod) -> None:
    request = {"PodName": pod.name, "PodNamespace": pod.namespace, "PodUID": pod.uid, "Node": pod.node_name}
    _Reply(extender, await client.post(extender, extender.spec.bind_verb, request, Loose)).raise_its_error()


def _about(extender: Extender, pod: Pod, nodes: Sequence[Node]) -> dict[str, Any]:
    if extender.spec.node_cache_capable:
        return {"Pod": _whole(pod), "Nodes": None, "NodeNames": [node.name for node in nodes]}
    return {
        "Pod": _whole(pod),
        "Nodes": {"metadata": {}, "items": list(map(_whole, nodes))},
        "NodeNames": None,
    }


def _whole(obj: Object) -> Raw:
    return Raw(raw_json(obj))


class _Reply:
    def __init__(self, extender: Extender, fields: Loose) -> None:
        self._extender = extender
        self._fields = {key.lower(): value for key, value in fields.items()}

    def get(self, key: str, shape: type[T]) -> T | None:
        try:
            value: T | None = msgspec.json.decode(self._fields.get(key, b"null"), type=shape | None)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise ExtenderError(f"{self._extender.name}: its reply's {key} cannot be read: {error}") from None
        return value

    def raise_its_error(self) -> None:
        if error := self.get("error", str):
            raise ExtenderError(f"{self._extender.name}: {error}")
