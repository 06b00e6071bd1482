"""A profile at run time: its plugin instances, listed by the hook that each overrides."""

from collections.abc import Callable, Set

from moorage.cluster.cluster import Cluster
from moorage.framework.config import ConfigError, PluginSettings, ProfileSettings, Settings
from moorage.framework.hooks import overrides, points_of
from moorage.framework.plugin import Plugin
from moorage.framework.scheduler import Scheduler
from moorage.framework.status import Status
from moorage.model.pod import Pod
from moorage.model.text import error_text


class Profile:
    def __init__(
        self, settings: ProfileSettings, whole: Settings, cluster: Cluster, handle: Callable[[str], Scheduler]
    ) -> None:
        source = whole.source
        self.name = settings.name
        self.percentage_of_nodes_to_score = settings.percentage_of_nodes_to_score
        self.weights = {name: each.weight for name, each in settings.plugins.items()}
        instances = {
            name: _instantiate(each, cluster, handle(name), f"{source}: profile {self.name}: plugin {name}")
            for name, each in settings.plugins.items()
        }
        self.plugins = list(instances.values())

        def at(point: str, hook: str = "", unless: str = "") -> list[Plugin]:
            return [
                plugin
                for plugin in map(instances.__getitem__, settings.points[point])
                if (not hook or overrides(type(plugin), hook))
                and not (unless and overrides(type(plugin), unless))
            ]

        self.pre_enqueue = at("preEnqueue")
        self.queue_sort = at("queueSort")[0]
        self.pre_filter = at("preFilter")
        self.filter_nodes = at("filter", "filter_nodes")
        self.filter = at("filter", "filter", unless="filter_nodes")
        self.together = at("filter", "together")
        self.skipped: Set[str] = (
            frozenset()
        )  # In a copy for some replicas, those whose `pre_filter` skips them.
        self.filters = [*self.filter_nodes, *self.filter]
        self.resource_filters = [
            each for each in self.filter_nodes if overrides(type(each), "enforces_resource")
        ]
        self.contending = [each for each in self.filters if overrides(type(each), "contention")]
        # The filters that may depend on any pod. The engine takes out those that hear of no pod's changes.
        self.reading_any_pod = {each.name for each in self.filters if each not in self.contending}
        self.clashing = at("filter", "find_clashes")
        self.post_filter = at("postFilter")
        self.forbidding, self.offering, self.naming_losses, self.guarding = (
            [plugin for plugin in self.plugins if overrides(type(plugin), hook)]
            for hook in ("forbids_eviction", "offered_victims", "lost_with_victim", "eviction_guards")
        )
        self.limiting = [plugin for plugin in self.plugins if overrides(type(plugin), "forbids_evictions")]
        self.outranking = [plugin for plugin in self.plugins if overrides(type(plugin), "outranks")]
        self.remarking = [plugin for plugin in self.plugins if overrides(type(plugin), "describe_pending")]
        self.steering = [plugin for plugin in self.plugins if overrides(type(plugin), "preempts_first_on")]
        self.prefer = at("prefer")
        self.pre_score = at("preScore")
        self.score_nodes = at("score", "score_nodes")
        self.score = at("score", "score", unless="score_nodes")
        self.normalizing = {plugin.name for plugin in at("score", "normalize_score")}
        self.unbounded: set[str] = set()  # Whose scores come weighted already.
        self.annotating = [each for each in self.plugins if overrides(type(each), "binding_annotations")]
        self.auditing = [each for each in self.plugins if overrides(type(each), "findings")]
        self.reserve = at("reserve")
        self.permit = at("permit")
        self.pre_bind = at("preBind")
        self.bind = at("bind")
        self.post_bind = at("postBind")
        # Outside data is no part of what such a claim covers.
        self.caching = [
            each
            for each in self.plugins
            if (each.cached_by_node or each.cached_by_load) and not overrides(type(each), "poll")
        ]
        self.background = [plugin for plugin in self.plugins if overrides(type(plugin), "run")]
        self.polling = [plugin for plugin in self.plugins if overrides(type(plugin), "poll")]
        # Plugins with no fresh data, and why. The first refuse the pods that they do not skip, the second only
        # those for which they name nodes, and the third spare every victim.
        self.without_data: list[tuple[Plugin, Status]] = []
        self.ranking_without_data: list[tuple[Plugin, Status]] = []
        self.guarding_without_data: list[tuple[Plugin, Status]] = []
        self.describing = [plugin for plugin in self.prefer if overrides(type(plugin), "describe_choice")]
        self.preferring_nodes = {plugin.name for plugin in at("prefer", "prefer_nodes")}

        # What pods may ask of the installed plugins, and which of that this profile does not do.
        installed = whole.installed.values()
        self.annotations = {name for each in installed for name in each.reads}
        self.requirable = [each for each in installed if overrides(each, "requirement")]
        self.not_enforcing = [each for each in self.requirable if _is_off(each, settings, {"filter"})]
        self.unread_annotations = {
            name: each.name
            for each in installed
            if _is_off(each, settings, {"filter", "prefer", "score"})
            for name in each.reads
        }

    def enforces(self, resource: str) -> bool:
        return any(plugin.enforces_resource(resource) for plugin in self.resource_filters)

    def enforced_requests(self, pod: Pod) -> dict[str, int]:
        """What must be free for the pod, its place among the node's `pods` included."""
        return {name: amount for name, amount in (*pod.requests.items(), ("pods", 1)) if self.enforces(name)}


def _is_off(plugin: type[Plugin], settings: ProfileSettings, points: set[str]) -> bool:
    """Whether it is off altogether, or at any of these points at which it has a hook."""
    served = points & points_of(plugin) or points_of(plugin)
    return any(plugin.name not in settings.points[point] for point in served)


def _instantiate(settings: PluginSettings, cluster: Cluster, scheduler: Scheduler, where: str) -> Plugin:
    # In two steps, so that a plugin's __init__ finds everything in place without passing it to super().
    plugin = settings.cls.__new__(settings.cls)
    vars(plugin).update(settings.arguments, cluster=cluster, scheduler=scheduler)
    try:
        settings.cls.__init__(plugin)
    except ValueError as error:
        raise ConfigError(f"{where}: {error}") from error
    except Exception as error:
        raise ConfigError(f"{where}: __init__ raised {error_text(error)}") from error
    if overrides(settings.cls, "poll") and not 0 < plugin.poll_seconds < plugin.stale_seconds:
        raise ConfigError(
            f"{where}: pollSeconds must be above 0 and below staleSeconds ({plugin.stale_seconds:g})"
        )
    return plugin
