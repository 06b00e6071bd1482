"""The base class of every placement rule. Hooks stand in the order in which a pod meets them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from moorage.cluster.cluster import Cluster
from moorage.cluster.grouping import Quorum
from moorage.cluster.nodes import Mask, Nodes
from moorage.cluster.watch import Watch
from moorage.framework.api import Api
from moorage.framework.clash import Clash
from moorage.framework.contention import Contention
from moorage.framework.events import On
from moorage.framework.finding import Finding
from moorage.framework.preemption import Guard, Loss
from moorage.framework.scheduler import Scheduler
from moorage.framework.status import Status
from moorage.framework.together import Together
from moorage.model.meta import Metadata
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.workloads import Workload

Refusal = tuple[Mask, Status]
Scores = NDArray[np.number[Any]]


class Plugin:
    """Override the hooks that you need; the others are never called.

    Annotated class attributes are the plugin's arguments, set from `pluginConfig` in camel case. They,
    `cluster` and `scheduler` are in place when `__init__` runs, which takes no parameters and may raise
    ValueError to refuse an argument. Each profile has its own instance.
    """

    name: ClassVar[str]  # As profiles name it. By default, the name of the class.
    weight: ClassVar[int] = 1  # Multiplies its scores, unless the profile sets another.
    # The pod annotations and labels that it reads. Pods that get them wrong, or find the plugin off, are told.
    reads: ClassVar[tuple[str, ...]] = ()
    reads_labels: ClassVar[tuple[str, ...]] = ()

    # What its filters and scores depend on besides the pod, so that replicas can share its answers: only the Node
    # objects, or also what is requested on the node. Each is True, or a method that says for which pods it holds.
    cached_by_node: ClassVar[Any] = False
    cached_by_load: ClassVar[Any] = False

    # Arguments of a plugin that has `poll`.
    poll_seconds: Annotated[float, Meta(gt=0)] = 15
    stale_seconds: Annotated[float, Meta(gt=0)] = 120

    cluster: Cluster
    scheduler: Scheduler

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__
        for claim in {"cached_by_node", "cached_by_load"} - vars(cls).keys():
            setattr(cls, claim, False)  # A subclass may read more than its base does.

    @classmethod
    def requirement(cls, pod: Pod) -> str | None:
        """What the pod requires of this plugin, in a few words. Where its filter is off, such a pod waits."""

    # Groups. Every installed plugin is asked, enabled or not, in order of name. The first answer counts.

    @classmethod
    def group_named_by(cls, metadata: Metadata) -> tuple[str, str] | None:
        """The kind and name of the group that this metadata, of a pod or of a template, puts a pod in."""

    @classmethod
    def group_size_of(cls, pod: Pod) -> int | None:
        """How many members the pod's group should have. Asked only if no known workload makes them."""

    @classmethod
    def group_quorum_of(cls, pod: Pod, workloads: Sequence[Workload]) -> Quorum | None:
        """What the pod, and the `workloads` that make its group, say about how many members may be lost."""

    # Following the cluster. These are called once, at start-up.

    def watches(self) -> Iterable[Watch[Any]]:
        """Kinds that this plugin reads besides pods and nodes, or whose changes it wants to hear of."""
        return ()

    def events(self) -> Iterable[On[Any]]:
        """What may lift this plugin's refusals. Without this hook, any event does."""
        return ()

    def start(self) -> None:
        """The whole cluster is known, and the first attempt comes next."""

    async def run(self, api: Api) -> None:
        """A background task. Only the leading daemon runs it, and starts it again if it raises."""

    async def poll(self, api: Api) -> bool | None:
        """Fetch outside data, every `poll_seconds` and on standbys too. True says that it has changed.

        Without data younger than `stale_seconds`, the plugin's filter makes pods wait and its ranks and scores
        are left out. `api` only reads.
        """

    # The queue.

    def likeness(self, pod: Pod) -> Hashable:
        """All that this plugin's hints read of a refused pod. Where it is equal, one pod's "no" stands for all.

        For a cached plugin it must cover `filter` and `score` too, whose answers all such pods then share.
        """
        return None

    def pre_enqueue(self, pod: Pod) -> Status | None:
        """Refuse, to hold the pod out of the queue. Nothing is written to a pod that is held out."""

    def queue_sort(self, pod: Pod) -> tuple[Any, ...]:
        """A sort key of numbers, text or times: the lowest goes first. One plugin sorts for all profiles."""
        return ()

    def queue_lane(self, pod: Pod) -> Hashable:
        """Put the pod in a lane, such as its team's. Between two lanes `lane_rank` decides, and not the sort key."""
        return None

    def lane_rank(self, lane: Any) -> tuple[Any, ...]:
        """As `queue_sort`, for a lane. When it changes, call `Scheduler.rank_again`."""
        return ()

    # Choosing a node. These hooks must not block or change anything: they also run on what-if states.

    def together(self, pod: Pod) -> Together | None:
        """Name the pods that must be placed in one attempt with this one, all or none."""

    def pre_filter(self, pod: Pod) -> Status | Set[str] | None:
        """Refuse all nodes at once, name the only ones to try, or skip this plugin's filter and prefer."""

    def filter(self, pod: Pod, node: Node) -> Status | None:
        """Refuse one node. It sees only nodes that all array filters passed."""

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        """The array form of `filter`: yield a mask of the nodes refused, with the reason, for each reason."""
        return ()

    def contention(self, pod: Pod) -> Contention | None:
        """Which other pods can make this plugin's filter refuse the pod. None says that no pod can.

        It spares the pod the holds, and preemption the victims, that cannot matter. Without this hook, any pod
        on the same node is taken to matter.
        """

    def enforces_resource(self, resource: str) -> bool:
        """Whether `filter_nodes` keeps each node's requests for this resource within its allocatable.

        Holds, preemption and groups then work with that resource by arithmetic.
        """
        return False

    def can_take_less(self, pod: Pod) -> bool:
        """Whether `reserve` could set less aside for the pod than it prefers.

        If so, pods that go together and do not fit are tried again while `cluster.taking_less` is set.
        """
        return False

    def post_filter(self, pod: Pod, candidates: Nodes, reasons: Set[str]) -> Status | None:
        """No node fits. Make room on one of the `candidates`, where evictions might help, or say why not.

        `reasons` are those for which candidates were refused. The first plugin to answer None ends this step.
        Answer unresolvable if no change to any node could let this plugin help.
        """

    def prefer(self, pod: Pod, node: Node) -> float | Sequence[float]:
        """One or more ranks, lower being better. Ranks compare in order, and come before all scores."""
        return 0

    def prefer_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Scores]:
        """The array form of `prefer`: yield an array for each rank."""
        return ()

    def pre_score(self, pod: Pod) -> Status | None:
        """Skip this plugin's `score` for the pod."""

    def score(self, pod: Pod, node: Node) -> float:
        """From 0 to 100 once normalised; higher wins."""
        return 0

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | float | None:
        """The array form of `score`. One number stands for all the nodes, and None for no opinion."""

    def normalize_score(self, pod: Pod, scores: Scores) -> Scores:
        """Bring this plugin's scores of all the scored nodes into the range from 0 to 100."""
        return scores

    # Sharing nodes with other schedulers.

    def find_clashes(self, pod: Pod) -> Iterable[Clash]:
        """The pod, which may be any scheduler's, takes up room on its node. What is now booked twice?

        Another scheduler's binding is refused if it clashes with a hold or with a pod that we have just bound.
        """
        return ()

    # Shaping preemption, whichever plugin's `post_filter` carries it out. These must not change anything.

    def forbids_eviction(self, victim: Pod, preemptor: Pod) -> bool:
        """True spares the victim, whatever its priority."""
        return False

    def forbids_evictions(self, victims: Sequence[Pod], preemptor: Pod) -> bool:
        """True if these may not all go, though each may. It must then be True for any larger set as well."""
        return False

    def preempts_first_on(self, pod: Pod) -> str | None:
        """The node on which to make room for the pod, unless that breaks a budget which another node would spare."""

    def outranks(self, pod: Pod, others: Sequence[Pod]) -> bool:
        """True if the pod could take the room of these waiting pods once they ran, whatever their priority."""
        return False

    def offered_victims(self, preemptor: Pod) -> Iterable[Pod]:
        """Running pods that may be evicted for this one, although their priority would spare them."""
        return ()

    def lost_with_victim(self, victim: Pod) -> Loss | None:
        """Other pods that are of no use once the victim is gone."""

    def eviction_guards(self, victim: Pod) -> Iterable[Guard]:
        """The sets that the victim belongs to, of which some number should keep running."""
        return ()

    def binding_annotations(self, pod: Pod, node: Node) -> Mapping[str, str] | None:
        """Annotations that ride on the pod's Binding, at no cost of a write. None replaces one that the pod has.

        They are left out if the pod changes meanwhile. It is asked only of pods that have an annotation.
        """

    # The node is chosen. From here on the pod is assumed: it takes up room, and `pod.node_name` is set.

    def reserve(self, pod: Pod, node: Node) -> Status | None:
        """Set aside what the pod needs besides the node's own room."""

    def unreserve(self, pod: Pod, node: Node) -> None:
        """Undo `reserve`, after it or any later step failed, or the pod went away. Runs in reverse order."""

    def permit(self, pod: Pod, node: Node) -> Status | None:
        """Let the binding begin, refuse it, or make it wait."""

    # Binding. Only the daemon runs these, for many pods at a time.

    def pre_bind_pre_flight(self, pod: Pod, node: Node) -> Status | None:
        """Skip, if `pre_bind` has nothing to do. Otherwise, from 1.35, the pod shows its node meanwhile."""

    async def pre_bind(self, pod: Pod, node: Node, api: Api) -> Status | None:
        """Do what must be done before the pod is bound. It may take long, and holds up no other pod."""

    async def bind(self, pod: Pod, node: Node, api: Api) -> Status | None:
        """Bind the pod, or skip and leave it to the next plugin."""

    async def post_bind(self, pod: Pod, node: Node, api: Api) -> None:
        """The pod is bound. Nothing here can undo that."""

    # Judging pods that run. It must not change anything: it also runs on what-if states.

    def findings(self, members: Sequence[Pod]) -> Iterable[Finding]:
        """What is wrong with where one group's placed members are, whichever scheduler put them there."""
        return ()

    # Putting it in words. These decide nothing, and what they raise is only logged.

    def describe_refusals(self, pod: Pod, nodes: Nodes) -> Iterable[tuple[str, str]]:
        """For `explain`: the name of each of these refused nodes, with each thing that keeps the pod off it."""
        return ()

    def describe_ranks(self, pod: Pod, node: Node, ranks: Sequence[float]) -> Iterable[str]:
        """For `explain`: what the ranks that this plugin gave the node stand for."""
        return ()

    def describe_choice(self, pod: Pod, node: Node, deciding: Sequence[int]) -> str | None:
        """For the pod's record. `deciding` has the positions of this plugin's ranks that set the node apart."""

    def describe_pending(self, pod: Pod) -> str | None:
        """A sentence for the message of a pod that was refused, by whichever plugin."""

    def describe_wait(self, pod: Pod, node: Node) -> str | None:
        """What `permit` or `pre_bind` is waiting for."""

    def topology_keys(self, pod: Pod) -> Iterable[tuple[str, ...]]:
        """For `simulate`: the node labels by which it places the pod's group. A tuple nests, the outermost first."""
        return ()
