"""Which hooks belong to which extension point of the configuration, and which a plugin overrides."""

from collections.abc import Mapping
from functools import cache
from inspect import getattr_static

from moorage.cluster.grouping import Grouping
from moorage.framework.plugin import Plugin

HOOKS = [name for name in vars(Plugin) if not name.startswith("_") and callable(getattr(Plugin, name))]
HOOKS_AT: dict[str, tuple[str, ...]] = {
    "preEnqueue": ("pre_enqueue",),
    "queueSort": ("queue_sort",),
    "preFilter": ("pre_filter",),
    "filter": ("filter", "filter_nodes", "together", "find_clashes"),
    "postFilter": ("post_filter",),
    "prefer": ("prefer", "prefer_nodes"),
    "preScore": ("pre_score",),
    "score": ("score", "score_nodes"),
    "reserve": ("reserve", "unreserve"),
    "permit": ("permit",),
    "preBind": ("pre_bind",),
    "bind": ("bind",),
    "postBind": ("post_bind",),
}


def overrides(plugin: type, hook: str) -> bool:
    return hook in _overridden(plugin)[0]


def points_of(plugin: type) -> frozenset[str]:
    return _overridden(plugin)[1]


def grouping_of(installed: Mapping[str, type[Plugin]]) -> Grouping:
    """Every installed plugin has a say, so that all profiles agree on which pods make a group."""
    plugins = [installed[name] for name in sorted(installed)]
    hooks = ("group_named_by", "group_size_of", "group_quorum_of")
    return Grouping(*([getattr(each, hook) for each in plugins if overrides(each, hook)] for hook in hooks))


@cache
def _overridden(plugin: type) -> tuple[frozenset[str], frozenset[str]]:
    """The hooks, and their points. Reading a configuration asks thousands of times."""
    hooks = frozenset(hook for hook in HOOKS if getattr_static(plugin, hook) is not vars(Plugin)[hook])
    return hooks, frozenset(point for point, at in HOOKS_AT.items() if hooks.intersection(at))
