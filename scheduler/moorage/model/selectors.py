"""Selectors over labels. `Selector` is the hashable form that caches and counts are keyed by."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import field

from moorage.model.meta import Fields, cached

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_MANY_VALUES = 16


def as_int64(text: str) -> int | None:
    """The number that Kubernetes reads from a label's value, if any."""
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


class Requirement(Fields, dict=True):
    """One entry of `matchExpressions`."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    @property
    def problem(self) -> str:
        """Why the requirement makes no sense, or "" if it does."""
        if self.operator in ("In", "NotIn"):
            return "" if self.values else f"{self.key}: operator {self.operator} needs values"
        if self.operator in ("Exists", "DoesNotExist"):
            return f"{self.key}: operator {self.operator} takes no values" if self.values else ""
        if self.operator in ("Gt", "Lt"):
            sound = len(self.values) == 1 and as_int64(self.values[0]) is not None
            return "" if sound else f"{self.key}: operator {self.operator} needs one whole number"
        return f"{self.key}: operator {self.operator!r} is none of In, NotIn, Exists, DoesNotExist, Gt and Lt"

    def accepts(self, value: str | None) -> bool:
        """Whether the label's value, None if it is absent, meets the requirement."""
        match self.operator:
            case "In":
                return value in (self.values if len(self.values) < _MANY_VALUES else self._value_set)
            case "NotIn":
                return value not in (self.values if len(self.values) < _MANY_VALUES else self._value_set)
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                have, bound = as_int64(value), as_int64(self.values[0])
                if have is not None and bound is not None:
                    return have > bound if self.operator == "Gt" else have < bound
        return False

    @cached
    def _value_set(self) -> frozenset[str]:
        return frozenset(self.values)


def _size(requirements: tuple[Requirement, ...]) -> int:
    size = 1
    for each in requirements:
        size += 1 + len(each.values) // _MANY_VALUES
    return size


class Selector(NamedTuple):
    """Requirements that must all hold. With none, it matches everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> "Selector":
        """Matches whatever carries all of these labels."""
        return cls(
            tuple(Requirement(key=key, operator="In", values=(labels[key],)) for key in sorted(labels))
        )

    @property
    def size(self) -> int:
        """About how many units of work it takes to hash it or to match it."""
        return _size(self.requirements)

    def matches(self, labels: Mapping[str, str]) -> bool:
        for each in self.requirements:  # noqa: SIM110 - `all` over a generator takes twice as long.
            if not each.accepts(labels.get(each.key)):
                return False
        return True

    def __and__(self, other: "Selector") -> "Selector":
        if not (self.requirements and other.requirements):
            return self if self.requirements else other
        return Selector(tuple(dict.fromkeys(self.requirements + other.requirements)))


class LabelSelector(Fields):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    @property
    def selector(self) -> Selector:
        return Selector.of(self.match_labels) & Selector(self.match_expressions)


class NodeSelectorTerm(Fields):
    """All of it must hold, and a term with nothing in it matches no node."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    @property
    def size(self) -> int:
        return _size(self.match_expressions + self.match_fields)

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and Selector(self.match_expressions).matches(labels)
            and Selector(self.match_fields).matches({"metadata.name": name})
        )


class NodeSelector(Fields, dict=True):
    """Any one of its terms must match."""

    _terms: tuple[NodeSelectorTerm, ...] | None = field(default=None, name="nodeSelectorTerms")

    @property
    def terms(self) -> tuple[NodeSelectorTerm, ...]:
        return self._terms or ()

    @cached
    def size(self) -> int:
        return sum(term.size for term in self.terms)

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.terms)
