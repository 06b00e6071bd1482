"""Hashable keys that pair selectors with the objects they may select, without trying every selector.

If a selector matches an object, then each of its `key_choices` shares a key with the object's `label_keys`.
The reverse does not hold, so the keys only narrow a search. Hints and `contention` are built on them.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from itertools import islice

from moorage import Pod, PodSelector, Selector

# A namespace, a label and its value. None stands for any.
LookupKey = tuple[str | None, str | None, str | None]

KeysOf = Callable[[Selector, Collection[str] | None], list[LookupKey]]

# Limits that keep the keys few. Past them the keys are less selective, but never wrong.
MAX_NAMESPACES, MAX_VALUES, MAX_CHOICES, MAX_LABELS, MAX_SELECTORS = 8, 100, 8, 250, 100
MAX_REMEMBERED = 50_000

EVERY_OBJECT: LookupKey = (None, None, None)
MANY_LABELS: LookupKey = (None, None, "many")  # Stands for the labels of an object that has too many.


def label_keys(labels: Mapping[str, str], namespace: str | None = None) -> list[LookupKey]:
    if len(labels) > MAX_LABELS:
        return [MANY_LABELS, EVERY_OBJECT]
    keys: list[LookupKey] = [EVERY_OBJECT, (namespace, None, None)]
    for label, value in labels.items():
        keys += (None, label, value), (namespace, label, value)
    return keys


def pod_keys(*pods: Pod | None) -> list[LookupKey]:
    return [key for pod in pods if pod for key in label_keys(pod.labels, pod.namespace)]


def key_choices(selector: Selector, namespaces: Collection[str] | None = None) -> list[list[LookupKey]]:
    """One choice for each `In` requirement. A selector that has none gets the key of its whole namespace."""
    scopes: Collection[str | None] = (
        [None] if namespaces is None or len(namespaces) > MAX_NAMESPACES else namespaces
    )
    demands = (
        each for each in selector.requirements if each.operator == "In" and len(each.values) <= MAX_VALUES
    )
    choices: list[list[LookupKey]] = [
        [(scope, each.key, value) for scope in scopes for value in each.values]
        for each in islice(demands, MAX_CHOICES)
    ]
    return [[*choice, MANY_LABELS] for choice in choices or [[(scope, None, None) for scope in scopes]]]


def selector_keys(selector: Selector, namespaces: Collection[str] | None = None) -> list[LookupKey]:
    """The shortest choice, which depends on nothing but the selector."""
    return min(key_choices(selector, namespaces), key=len)


def tagged(tag: str, keys: Iterable[Hashable]) -> list[Hashable]:
    """Keeps apart keys that are used for different purposes."""
    return [(tag, key) for key in keys]


def keys_of_all(selectors: Collection[PodSelector], keys_of: KeysOf = selector_keys) -> list[LookupKey]:
    """Keys that meet those of each pod which any of the selectors matches."""
    if len(selectors) > MAX_SELECTORS:
        return [EVERY_OBJECT]
    return [key for selector in selectors for key in keys_of(*selector)]


class KeyChooser:
    """Picks the choice that it has picked least so far, which avoids a label that many selectors share."""

    def __init__(self) -> None:
        self._picked: Counter[LookupKey] = Counter()

    def pick(self, selector: Selector, namespaces: Collection[str] | None = None) -> list[LookupKey]:
        choices = key_choices(selector, namespaces)
        if len(choices) == 1:
            return choices[0]
        if len(self._picked) > MAX_REMEMBERED:
            self._picked.clear()
        keys = min(choices, key=lambda choice: sum(self._picked[key] for key in choice))
        self._picked.update(keys[:-1])  # Every choice ends in MANY_LABELS.
        return keys
