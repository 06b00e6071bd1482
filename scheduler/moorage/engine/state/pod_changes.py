"""Bringing a pod's room and its place in the queue in line with what the API server shows of it."""

from functools import partial

from moorage.engine.commands import Cancel
from moorage.engine.state.foreign import ForeignPods
from moorage.engine.state.state import EngineState
from moorage.framework.events import Change, Event, event_of
from moorage.model.pod import Pod, placed_on


def follow_pod(state: EngineState, key: str, pod: Pod | None) -> list[Event]:
    """Returns what other pods may be woken by."""
    if pod is None or pod.terminating or pod.finished:
        state.evictions.settle(key)
    if pod is None or pod.node_name or pod.finished or pod.terminating:
        return _stop_waiting(state, key, pod)
    return _keep_waiting(state, pod)


def _stop_waiting(state: EngineState, key: str, pod: Pod | None) -> list[Event]:
    placed = pod if pod is not None and pod.node_name and not pod.finished else None
    assumed, admitted, entry = (
        key in state.assumptions,
        state.foreign.forget(key),
        state.pending.queue.get(key),
    )
    if assumed:
        state.assumptions.settle(key, pod.node_name if pod else "")
    elif entry:
        state.outbox.send(Cancel(entry.item))
    if placed and (assumed or entry):  # A standby notes it too, for when it takes over.
        state.assumptions.note_landing(placed)
    state.pending.remove(key)
    before = state.cluster.place(key, placed)
    if placed is None or admitted:
        state.evictions.left(key)
    if placed or state.holds.nomination(key):
        state.holds.release(key)
    if placed and (admitted or not before) and state.holds:
        state.holds.claim(placed)
    events = _events(before, placed)
    if not (assumed and len(events) == 1):
        return events
    [event] = events
    # The condition that our own binding sets is no news.
    return [] if event.change is Change.CONTENT else [event._replace(change=event.change & ~Change.CONTENT)]


def _keep_waiting(state: EngineState, pod: Pod) -> list[Event]:
    assumed = pod.key in state.assumptions
    if pod.spec.scheduler_name not in state.profiles:
        state.foreign.follow_nomination(pod, state.cluster.pods.get(pod.key))
    elif not assumed or state.pending.queue.get(pod.key):
        state.pending.put(pod)
    if assumed or pod.key not in state.cluster.pods:
        return []
    # Unless it was admitted, it took up room only if it was bound before etcd was restored from a backup.
    placed = (
        placed_on(pod, state.cluster.pods[pod.key].node_name) if pod.key in state.foreign.admitted else None
    )
    return _events(state.cluster.place(pod.key, placed), placed)


def admit(state: EngineState, placed: Pod) -> bool:
    """Have another scheduler's pod take up room ahead of its binding. False if it has had its time for that."""
    key, until = placed.key, state.foreign.room_until(placed.key)
    if until <= state.clock.now:
        return False
    state.foreign.admitted.add(key)
    state.clock.at(until, (ForeignPods, key), partial(_lapse, state, key))
    _move_admitted(state, key, placed)
    return True


def _lapse(state: EngineState, key: str) -> None:
    state.foreign.admitted.remove(key)
    _move_admitted(state, key, None)


def _move_admitted(state: EngineState, key: str, placed: Pod | None) -> None:
    before = state.cluster.place(key, placed)
    if before and placed and before.node_name == placed.node_name:
        return
    if before:
        state.evictions.left(key)
    state.foreign.follow_nomination(state.cluster.all(Pod)[key], placed)
    for event in _events(before, placed):
        state.pending.announce(event, key)


def _events(before: Pod | None, after: Pod | None) -> list[Event]:
    if before and after and before.node_name != after.node_name:
        return [event_of(before, None), event_of(None, after)]
    return [event_of(before, after)] if before or after else []
