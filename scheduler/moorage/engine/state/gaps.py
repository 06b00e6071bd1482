"""What the driver could not read of the cluster, and which pods and nodes are held up for it.

The cluster state has a gap where an object cannot be decoded, or a kind cannot be listed. No pod is placed on
a guess about what the gap hides, and no pod that it cannot concern is kept waiting.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from moorage.cluster.cluster import Cluster
from moorage.cluster.nodes import Nodes
from moorage.cluster.watch import Watch
from moorage.engine.outbox import Outbox
from moorage.engine.state.pending import PendingPods
from moorage.framework.events import event_of
from moorage.framework.plugin import Plugin, Refusal
from moorage.framework.profile import Profile
from moorage.framework.status import Status
from moorage.model.meta import Object
from moorage.model.node import Node
from moorage.model.pod import Pod

ROOM_UNKNOWN = Status.unresolvable("node(s) cannot be read, or have a pod that cannot be read")
POD_UNREADABLE = Status.unresolvable("the scheduler cannot read the latest version of this pod")


class IncompleteView(Plugin):
    """Refuses the nodes whose free room is unknown. It is in the profiles only while there are any."""

    def __init__(self) -> None:
        self.closed: Counter[str] = Counter()  # Unreadable objects, by node.

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        yield nodes.named(self.closed.keys()), ROOM_UNKNOWN

    def events(self) -> tuple[()]:
        return ()  # `Gaps` wakes the pods itself.


class Gaps:
    def __init__(
        self,
        cluster: Cluster,
        pending: PendingPods,
        profiles: Mapping[str, Profile],
        watches: Mapping[type[Object], Watch[Object]],
        outbox: Outbox,
    ) -> None:
        self._cluster, self._pending, self._profiles = cluster, pending, profiles
        self._watches, self._outbox = watches, outbox
        self._filter = IncompleteView()
        self._unreadable: dict[tuple[type[Object], str], str] = {}  # The node that each closes, or "".
        self._unlisted: dict[type[Object], Callable[[Pod], bool]] = {}
        for name in profiles:
            pending.hints.register(name, self._filter)
        pending.gap_verdict = self._verdict

    def unreadable(self, kind: type[Object], key: str, node_name: str) -> None:
        """The object's latest version cannot be decoded. It may take up room on this node, or be this node."""
        former = self._unreadable.get((kind, key), "")
        self._unreadable[kind, key] = node_name
        self._close(node_name)
        self._reopen(former)

    def readable(self, kind: type[Object], key: str) -> None:
        """The object that was unreadable has been read, or is gone."""
        self._reopen(self._unreadable.pop((kind, key)))
        if kind is Pod:
            self._wake_refused()

    def unlisted(self, kind: type[Object]) -> None:
        """A list of the kind has failed or hangs. This matters only if its watch says which pods need it."""
        if needed_by := self._watches[kind].needed_by:
            self._unlisted[kind] = needed_by

    def listed(self, kind: type[Object]) -> None:
        if self._unlisted.pop(kind, None):
            self._wake_refused()

    def _verdict(self, pod: Pod) -> tuple[str, Status] | None:
        if self._unreadable and (Pod, pod.key) in self._unreadable:
            return self._filter.name, POD_UNREADABLE
        for kind, needed_by in self._unlisted.items():
            if self._needs(pod, needed_by):
                reason = f"the pod needs {kind.kind.name} objects, which the scheduler cannot list"
                return self._filter.name, Status.unresolvable(reason)
        return None

    def _needs(self, pod: Pod, needed_by: Callable[[Pod], bool]) -> bool:
        try:
            return bool(needed_by(pod))
        except (Exception, SystemExit) as error:
            self._outbox.problem(f"needed_by for pod {pod.key}", error)
            return True

    def _close(self, node_name: str) -> None:
        if not node_name:
            return
        if not self._filter.closed:
            for profile in self._profiles.values():
                profile.filter_nodes = [self._filter, *profile.filter_nodes]
        self._filter.closed[node_name] += 1

    def _reopen(self, node_name: str) -> None:
        if not node_name:
            return
        closed = self._filter.closed
        closed[node_name] -= 1
        if closed[node_name]:
            return
        del closed[node_name]
        if not closed:
            for profile in self._profiles.values():
                profile.filter_nodes = [each for each in profile.filter_nodes if each is not self._filter]
        if node := self._cluster.get(Node, node_name):  # To waiting pods it is as good as a new node.
            self._pending.announce(event_of(None, node))
        self._wake_refused()

    def _wake_refused(self) -> None:
        self._pending.wake_refused_by(self._filter.name)
        self._outbox.on_work()
