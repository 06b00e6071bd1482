"""Matches one pod against thousands of affinity terms at once, with arrays.

Each term is a row. A pod is a list of features: its labels, its namespace, and that namespace's labels. For
each feature the table lists the rows in which it meets a requirement, and those that it rules out. A term
selects the pod if all of its requirements are met and nothing rules it out.
"""

from array import array
from collections.abc import Collection, Iterable, Mapping
from struct import Struct

import numpy as np
from numpy.typing import NDArray

from moorage import LabelSelector, Pod, PodAffinityTerm
from moorage_plugins.inter_pod_affinity.terms import Namespace

# What it is about, a key, and a value. A value of None stands for any.
Feature = tuple[str, str, str | None]
POD_LABEL, NAMESPACE_LABEL, NAMESPACE = "pod label", "namespace label", "namespace"
KNOWN_NAMESPACE: Feature = (NAMESPACE, "", None)  # The pod's Namespace object has been seen.

_ROW = Struct("i")


class _RowLists:
    """For each feature, a list of row numbers in the form that NumPy reads."""

    def __init__(self) -> None:
        self._lists: dict[tuple[str, str], dict[str | None, bytes | bytearray]] = {}

    def append(self, about: str, key: str, values: Iterable[str | None], row: int) -> None:
        """Most lists have one row. Those share one object, since a term may have 200,000 values."""
        packed, by_value = _ROW.pack(row), self._lists.setdefault((about, key), {})
        for value in values:
            rows = by_value.setdefault(value, packed)
            if isinstance(rows, bytearray):
                rows += packed
            elif rows is not packed:
                by_value[value] = bytearray(rows + packed)

    def of(self, feature: Feature) -> bytes | bytearray:
        by_value = self._lists.get(feature[:2])
        return by_value.get(feature[2], b"") if by_value else b""

    def of_all(self, features: Iterable[Feature]) -> NDArray[np.intc]:
        return np.frombuffer(b"".join(map(self.of, features)), np.intc)


class TermTable:
    def __init__(self) -> None:
        self.size = 0  # Rows and list entries in all.
        self._meets, self._rules_out = _RowLists(), _RowLists()
        self._keys: dict[str, dict[str, None]] = {POD_LABEL: {}, NAMESPACE_LABEL: {}}  # That any row reads.
        # By row.
        self._needed = array("i")  # How many requirements must be met.
        self._slots = array("i")
        self._weights = array("i")

    def add(self, term: PodAffinityTerm, own_namespace: str, slot: int, weight: int) -> None:
        """The weights of the selecting terms are summed by `slot`, a small number of the caller's choice."""
        labels, by_namespace = term.label_selector, term.namespace_selector
        if labels is None:
            return
        # A namespace may be listed or selected. Each way gets a row, and the second leaves out the listed.
        names = term.namespaces or (() if by_namespace else (own_namespace,))
        if names:
            self._note(self._meets, NAMESPACE, "", names)
            self._end_row(1 + self._require(POD_LABEL, labels), slot, weight)
        if by_namespace is not None:
            self._note(self._rules_out, NAMESPACE, "", names)
            needed = self._require(NAMESPACE_LABEL, by_namespace) + self._require(POD_LABEL, labels)
            if by_namespace.match_labels or by_namespace.match_expressions:
                self._note(self._meets, NAMESPACE, "", [None])
                needed += 1
            self._end_row(needed, slot, weight)

    def features(self, pod: Pod, namespace: Namespace | None) -> frozenset[Feature]:
        """Those that any row reads. Pods that are equal in them are selected by the same terms."""
        features = [(NAMESPACE, "", pod.namespace), *self._of_labels(POD_LABEL, pod.labels)]
        if namespace is not None:
            features += KNOWN_NAMESPACE, *self._of_labels(NAMESPACE_LABEL, namespace.labels)
        return frozenset([each for each in features if self._meets.of(each) or self._rules_out.of(each)])

    def weights_by_slot(self, features: Iterable[Feature], slots: int) -> NDArray[np.float64]:
        needed = np.array(self._needed)
        selecting = np.bincount(self._meets.of_all(features), minlength=len(needed)) == needed
        selecting[self._rules_out.of_all(features)] = False
        weights = np.array(self._weights)[selecting]
        return np.asarray(np.bincount(np.array(self._slots)[selecting], weights, slots), np.float64)

    def _of_labels(self, about: str, labels: Mapping[str, str]) -> list[Feature]:
        return [
            (about, key, value)
            for key in labels.keys() & self._keys[about].keys()
            for value in (labels[key], None)
        ]

    def _require(self, about: str, selector: LabelSelector) -> int:
        """Add the selector to the row that is being made. Returns how many more requirements must be met."""
        keys, needed = self._keys[about], len(selector.match_labels)
        for key, value in selector.match_labels.items():
            keys[key] = None
            self._meets.append(about, key, (value,), len(self._needed))
        self.size += needed
        for each in selector.match_expressions:
            keys[each.key] = None
            values = each.values if each.operator in ("In", "NotIn") else [None]
            is_negative = each.operator in ("NotIn", "DoesNotExist")
            self._note(self._rules_out if is_negative else self._meets, about, each.key, values)
            needed += not is_negative
        return needed

    def _note(self, lists: _RowLists, about: str, key: str, values: Collection[str | None]) -> None:
        if values:
            lists.append(about, key, set(values), len(self._needed))
            self.size += len(values)

    def _end_row(self, needed: int, slot: int, weight: int) -> None:
        self._needed.append(needed)
        self._slots.append(slot)
        self._weights.append(weight)
        self.size += 1
