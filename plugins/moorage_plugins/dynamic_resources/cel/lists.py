"""The helpers for lists and matches that `translation` calls."""

from functools import reduce
from operator import add
from typing import Any

from moorage_plugins.dynamic_resources.cel.signatures import Functions

MARK = "\ufdd0\ufdd1"  # Unicode sets these aside for a program's own use. They go around each match.


def _matches(marked: str, limit: int = -1) -> list[str]:
    return marked.split(MARK)[1::2][: limit if limit >= 0 else None]


def _merged(maps: list[dict[Any, Any]]) -> dict[Any, Any]:
    merged = {key: value for each in maps for key, value in each.items()}
    if len(merged) < sum(map(len, maps)):
        raise ValueError("insert failed: a key already exists")
    return merged


def _sum(items: list[Any]) -> Any:
    total = reduce(add, items) if items else 0
    if isinstance(total, int) and not -(2**63) <= total < 2**63:
        raise ValueError("integer overflow")
    return total


FUNCTIONS: Functions = [
    ("._sum", "LIST DYN", _sum),
    ("._sumDurations", "LIST DURATION", _sum),
    ("._find", "STRING STRING", lambda marked: "".join(_matches(marked, 1))),
    ("._findAll", "STRING LIST", _matches),
    ("._findAll", "STRING INT LIST", _matches),
    ("._merged", "LIST MAP", _merged),
]
