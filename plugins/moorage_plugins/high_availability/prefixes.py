"""A StatefulSet drops its highest ordinals, so its first three members, its first five and so on must each be safe.

They are if each three in a row, from the first on, lie in three domains. That is always possible, in any order of
creation, while three domains can take a member. For `copies=K` it is each K.
"""

import math
from collections import Counter
from collections.abc import Callable

from moorage import Tally

LONGEST_PREFIX = 31  # Beyond it, only the members in a row are looked at.
LONGEST_ROW = 64


def needs_care(size: int, copies: int | None) -> bool:
    """A set of one row is safe by its cap alone."""
    return 1 < (copies or 3) < min(size, LONGEST_ROW)


def risks(
    position: int, size: int, copies: int | None, place_of: Callable[[int], tuple[str, str] | None]
) -> Tally:
    """What speaks against each domain for this member, counted on one of its nodes.

    `place_of` gives another member's domain and node. A prefix that would pass its cap weighs more than a neighbour
    in the row, which matters where the members were placed by other rules.
    """
    row, tally = copies or 3, Tally()
    longest = min(size, LONGEST_PREFIX) if position < LONGEST_PREFIX else 0
    first = position - position % row
    neighbours = range(first, min(first + row, size))
    places = {each: place_of(each) for each in {*range(longest), *neighbours} - {position}}
    for _, node_name in filter(None, map(places.get, neighbours)):
        tally.add(node_name)
    held, nodes = Counter[str](), dict[str, str]()
    for length in range(1, longest + 1):
        if place := places.get(length - 1):
            held[place[0]] += 1
            nodes[place[0]] = place[1]
        if length > position and length >= row and (copies or length % 2):
            most = math.ceil(length / copies) if copies else length // 2
            for domain in (domain for domain, members in held.items() if members >= most):
                tally.add(nodes[domain], row)
    return tally
