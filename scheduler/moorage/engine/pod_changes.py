"""Bringing a pod's room and its place in the queue in line with what the API server shows of it."""

from moorage.engine.commands import Cancel
from moorage.engine.parts import Parts
from moorage.framework.events import Change, Event, event_of
from moorage.model.pod import Pod


def follow_pod(parts: Parts, key: str, pod: Pod | None) -> list[Event]:
    """Returns what other pods may be woken by."""
    if pod is None or pod.terminating or pod.finished:
        parts.evictions.settle(key)
    if pod is None or pod.node_name or pod.finished or pod.terminating:
        return _stop_waiting(parts, key, pod)
    return _keep_waiting(parts, pod)


def _stop_waiting(parts: Parts, key: str, pod: Pod | None) -> list[Event]:
    placed = pod if pod is not None and pod.node_name and not pod.finished else None
    assumed = key in parts.assumptions
    if assumed:
        parts.assumptions.settle(key, pod.node_name if pod else "")
    elif entry := parts.waiting.queue.get(key):
        parts.outbox.send(Cancel(entry.item))
    parts.waiting.remove(key)
    before = parts.cluster.place(key, placed)
    if placed or parts.holds.nomination(key):
        parts.holds.release(key)
    if before and placed and before.node_name != placed.node_name:
        return [event_of(before, None), event_of(None, placed)]
    if before is None and placed is None:
        return []
    event = event_of(before, placed)
    if not assumed:
        return [event]
    # The condition that our own binding sets is no news.
    return [] if event.change is Change.CONTENT else [event._replace(change=event.change & ~Change.CONTENT)]


def _keep_waiting(parts: Parts, pod: Pod) -> list[Event]:
    assumed = pod.key in parts.assumptions
    if pod.spec.scheduler_name in parts.profiles and (not assumed or parts.waiting.queue.get(pod.key)):
        parts.waiting.put(pod)
    # A pod that was bound is unbound again only after etcd was restored from a backup.
    before = None if assumed else parts.cluster.place(pod.key, None)
    return [event_of(before, None)] if before else []
