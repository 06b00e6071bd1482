"""What plugins and the search for victims tell each other."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

from moorage.model.pod import Pod


class Cost(NamedTuple):
    """What evictions cost, by kube-scheduler's criteria. It compares in order, and lower is better."""

    broken_budgets: int = 0
    highest_priority: float = float("-inf")
    sum_of_priorities: float = 0  # Each is offset by 2³¹, so that every victim makes the sum larger.
    victims: int = 0
    latest_start: float = 0  # Minus the earliest start of the highest victims, since they lose that work.


class Victims(NamedTuple):
    """A way to make room. `pods` is empty if pods that are leaving anyway will free enough."""

    node_name: str
    pods: list[Pod]
    cost: Cost


class Loss(NamedTuple):
    """Pods that are of no use without a victim. They add to its cost."""

    pods: Collection[Pod]
    evict: bool = False  # They are evicted with it, and it is spared if one of them must be.
    name: Hashable = None  # Losses of one plugin that have the same name are one, and are read once.
    keep: int | None = None  # They are lost only when victims bring them below this number.


class Guard(NamedTuple):
    """To leave fewer than `keep` of these pods running costs as much as to break a budget."""

    name: Hashable  # Guards of one plugin that have the same name are one guard.
    pods: Collection[Pod]
    keep: int
