"""How each group that the simulation touched lies over the labels by which its own rules place it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

from moorage.cluster.groups import Groups
from moorage.engine.engine import Engine
from moorage.framework.hooks import overrides
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.whatif.outcome import Spread

NO_VALUE = "(none)"
MAX_EMPTY = 32  # Among more domains than this, the empty ones are left out.


def spreads_of(engine: Engine, simulated: Iterable[Pod]) -> Iterator[Spread]:
    groups, nodes = engine.cluster.index(Groups), engine.cluster.all(Node)

    @cache
    def domains(keys: tuple[str, ...]) -> dict[str, str]:
        return {
            name: "/".join(node.labels.get(key, NO_VALUE) for key in keys) for name, node in nodes.items()
        }

    @cache
    def shown_if_empty(keys: tuple[str, ...]) -> set[str]:
        values = {each for each in domains(keys).values() if NO_VALUE not in each}
        return values if len(values) <= MAX_EMPTY else set()

    asked = {
        name: [each for each in profile.plugins if overrides(type(each), "topology_keys")]
        for name, profile in engine.profiles.items()
    }
    for group, pod in {groups.of(pod): pod for pod in simulated}.items():
        plugins = asked.get(pod.spec.scheduler_name, ()) if group.kind != "Pod" else ()
        named = (keys for plugin in plugins for keys in engine.ask(plugin.topology_keys, pod))
        for keys in dict.fromkeys((each,) if isinstance(each, str) else tuple(each) for each in named):
            counts = Counter(dict.fromkeys(shown_if_empty(keys), 0))
            counts.update(
                domains(keys).get(each.node_name, NO_VALUE) for each in groups.members(group).values()
            )
            yield Spread(group.namespace, str(group), list(keys), dict(sorted(counts.items())))
