"""Which hooks belong to which extension point of the configuration, and which a plugin overrides."""

from inspect import getattr_static

from moorage.framework.plugin import Plugin

HOOKS = [name for name in vars(Plugin) if not name.startswith("_") and callable(getattr(Plugin, name))]
HOOKS_AT: dict[str, tuple[str, ...]] = {
    "preEnqueue": ("pre_enqueue",),
    "queueSort": ("queue_sort",),
    "preFilter": ("pre_filter",),
    "filter": ("filter", "filter_nodes", "together"),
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


def overrides(plugin: type[Plugin], hook: str) -> bool:
    return getattr_static(plugin, hook) is not vars(Plugin)[hook]


def points_of(plugin: type[Plugin]) -> set[str]:
    return {point for point, hooks in HOOKS_AT.items() if any(overrides(plugin, hook) for hook in hooks)}
