"""Two requirements of a pod, each of which some node meets, and both of which none does."""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from itertools import combinations

MAX_COMPARED = 30


def find_conflict(failed: Sequence[Iterable[str]], asked: Set[str]) -> list[str] | None:
    """`failed` has, for each node, the requirements that it fails and that no eviction would mend.

    One of the two must be among those that the pod has `asked` for.
    """
    failing: dict[str, set[int]] = defaultdict(set)
    for row, requirements in enumerate(failed):
        for each in requirements:
            failing[each].add(row)
    widest = sorted(failing, key=lambda each: -len(failing[each]))[:MAX_COMPARED]
    if widest and len(failing[widest[0]]) == len(failed):
        return None  # That one alone is the cause.
    pairs = (pair for pair in combinations(widest, 2) if not asked.isdisjoint(pair))
    return next(
        ([one, other] for one, other in pairs if len(failing[one] | failing[other]) == len(failed)), None
    )
