"""Bringing a pod's room and its place in the queue in line with what the API server shows of it."""

from moorage.engine.commands import Cancel
from moorage.engine.state.state import EngineState
from moorage.framework.events import Change, Event, event_of
from moorage.model.pod import Pod


def follow_pod(state: EngineState, key: str, pod: Pod | None) -> list[Event]:
    """Returns what other pods may be woken by."""
    if pod is None or pod.terminating or pod.finished:
        state.evictions.settle(key)
    if pod is None or pod.node_name or pod.finished or pod.terminating:
        return _stop_waiting(state, key, pod)
    return _keep_waiting(state, pod)


def _stop_waiting(state: EngineState, key: str, pod: Pod | None) -> list[Event]:
    placed = pod if pod is not None and pod.node_name and not pod.finished else None
    assumed = key in state.assumptions
    if assumed:
        state.assumptions.settle(key, pod.node_name if pod else "")
    elif entry := state.pending.queue.get(key):
        state.outbox.send(Cancel(entry.item))
    state.pending.remove(key)
    before = state.cluster.place(key, placed)
    if placed is None:
        state.evictions.left(key)
    if placed or state.holds.nomination(key):
        state.holds.release(key)
    if placed and not before and state.holds:
        state.holds.claim(placed)
    if before and placed and before.node_name != placed.node_name:
        return [event_of(before, None), event_of(None, placed)]
    if before is None and placed is None:
        return []
    event = event_of(before, placed)
    if not assumed:
        return [event]
    # The condition that our own binding sets is no news.
    return [] if event.change is Change.CONTENT else [event._replace(change=event.change & ~Change.CONTENT)]


def _keep_waiting(state: EngineState, pod: Pod) -> list[Event]:
    assumed = pod.key in state.assumptions
    if pod.spec.scheduler_name in state.profiles and (not assumed or state.pending.queue.get(pod.key)):
        state.pending.put(pod)
    # A pod that was bound is unbound again only after etcd was restored from a backup.
    before = None if assumed else state.cluster.place(pod.key, None)
    return [event_of(before, None)] if before else []
