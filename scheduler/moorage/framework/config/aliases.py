"""Configurations written for scheduler-plugins name its Coscheduling, whose work Gang and PrioritySort do."""

from msgspec.structs import replace

from moorage.framework.config.schema import PluginEntry, PluginSet

ALIASES = {"Coscheduling": "Gang"}


def resolve_aliases(sets: dict[str, PluginSet]) -> dict[str, PluginSet]:
    """Enabled anywhere it turns Gang on, whole. It also sorts the queue there, so such files turn ours off."""

    def names(entries: tuple[PluginEntry, ...]) -> set[str]:
        return {entry.name for entry in entries}

    def without_alias(entries: tuple[PluginEntry, ...]) -> tuple[PluginEntry, ...]:
        return tuple(entry for entry in entries if entry.name not in ALIASES)

    resolved = {
        point: PluginSet(enabled=without_alias(each.enabled), disabled=without_alias(each.disabled))
        for point, each in sets.items()
    }
    everywhere, sorting = resolved["multiPoint"], resolved["queueSort"]
    if "Coscheduling" in names(sets["multiPoint"].disabled):
        everywhere = replace(everywhere, disabled=(*everywhere.disabled, PluginEntry(name="Gang")))
    if any("Coscheduling" in names(each.enabled) for each in sets.values()):
        if "Gang" not in names(everywhere.enabled):
            everywhere = replace(everywhere, enabled=(*everywhere.enabled, PluginEntry(name="Gang")))
        if not sorting.enabled and {"*", "PrioritySort"} & names(sorting.disabled + everywhere.disabled):
            sorting = replace(sorting, enabled=(PluginEntry(name="PrioritySort"),))
    return resolved | {"multiPoint": everywhere, "queueSort": sorting}
