"""Hashable keys that pair selectors with the objects they may select, without trying every selector.

If a selector matches an object, then each of its `key_choices` shares a key with the object's `label_keys`.
The reverse does not hold, so the keys only narrow a search. Hints and `contention` are built on them.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

from moorage import Pod, Selector

# A namespace, a label and its value. None stands for any.
LookupKey = tuple[str | None, str | None, str | None]

MAX_NAMESPACES = 8  # A selector over more gets the keys of a selector over all.
MAX_REMEMBERED = 50_000


def label_keys(labels: Mapping[str, str], namespace: str | None = None) -> list[LookupKey]:
    pairs = (*labels.items(), (None, None))
    return [(scope, label, value) for scope in {namespace, None} for label, value in pairs]


def pod_keys(*pods: Pod | None) -> list[LookupKey]:
    return [key for pod in pods if pod for key in label_keys(pod.labels, pod.namespace)]


def key_choices(selector: Selector, namespaces: Collection[str] | None = None) -> list[list[LookupKey]]:
    """One choice for each `In` requirement. A selector that has none gets the key that every object has."""
    scopes: Collection[str | None] = (
        [None] if namespaces is None or len(namespaces) > MAX_NAMESPACES else namespaces
    )
    choices: list[list[LookupKey]] = [
        [(scope, each.key, value) for scope in scopes for value in each.values]
        for each in selector.requirements
        if each.operator == "In"
    ]
    return choices or [[(scope, None, None) for scope in scopes]]


def selector_keys(selector: Selector, namespaces: Collection[str] | None = None) -> list[LookupKey]:
    """The shortest choice, which depends on nothing but the selector."""
    return min(key_choices(selector, namespaces), key=len)


def tagged(tag: str, keys: Iterable[Hashable]) -> list[Hashable]:
    """Keeps apart keys that are used for different purposes."""
    return [(tag, key) for key in keys]


class KeyChooser:
    """Picks the choice that it has picked least so far, which avoids a label that many selectors share."""

    def __init__(self) -> None:
        self._picked: Counter[LookupKey] = Counter()

    def pick(self, choices: Sequence[list[LookupKey]]) -> list[LookupKey]:
        if len(choices) == 1:
            return choices[0]
        if len(self._picked) > MAX_REMEMBERED:
            self._picked.clear()
        keys = min(choices, key=lambda choice: sum(self._picked[key] for key in choice))
        self._picked.update(keys)
        return keys
