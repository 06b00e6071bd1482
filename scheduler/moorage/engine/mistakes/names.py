"""Which of the names that plugins declare a typed name may stand for."""

import re
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from moorage.cluster.groups import GROUP_LABEL
from moorage.framework.annotation import Annotation
from moorage.framework.plugin import Plugin
from moorage.model.pod import DECISION_ANNOTATION
from moorage.model.text import is_typo_of

OWN = "moorage"
MAX_EXAMINED = 64  # Of one object's names.
MAX_REMEMBERED = 20_000
_WORD = re.compile("[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")
_OWN_WITHOUT_SLASH = re.compile(rf"{OWN}(?:\W(?:dev|io))?[-_.](?=.)", re.IGNORECASE)


class Declared(NamedTuple):
    name: Annotation
    is_label: bool
    plugin: type[Plugin] | None  # None for the core's own.

    @property
    def is_own(self) -> bool:
        return self.name.startswith(f"{OWN}.dev/")


class Match(Enum):
    SAME = auto()  # But for its case, its separators, the ending of its domain, or its place.
    TYPO = auto()
    PART = auto()  # One name is part of the other. This and the next are found only under our own prefix.
    BY_VALUE = auto()  # Nothing but the value can tell.
    NO_PREFIX = auto()


class Guess(NamedTuple):
    declared: Declared
    match: Match

    def suits(self, value: str) -> bool:
        values = self.declared.name.values
        if self.match is Match.BY_VALUE or (self.match is Match.NO_PREFIX and values):
            return re.fullmatch(values, value[:256].strip(), re.IGNORECASE) is not None
        return True


class Names:
    def __init__(self, plugins: Iterable[type[Plugin]]) -> None:
        self.declared = [Declared(Annotation(GROUP_LABEL), True, None)]
        for plugin in plugins:
            for is_label, names in ((False, plugin.reads), (True, plugin.reads_labels)):
                rich = (each if isinstance(each, Annotation) else Annotation(each) for each in names)
                self.declared += [Declared(each, is_label, plugin) for each in rich]
        self.conditional = [each for each in self.declared if each.name.needs or each.name.needs_group]
        self._right = {
            is_label: {str(each.name) for each in self.declared if each.is_label is is_label}
            for is_label in (False, True)
        }
        self._right[False].add(DECISION_ANNOTATION)
        # Names that need no look, as annotations and as labels. Nearly every pod has only such.
        self._harmless = {is_label: set(names) for is_label, names in self._right.items()}
        self._guesses = lru_cache(1024)(self._guess)
        self.fine_annotations, self.fine_labels = (self._harmless[each].issuperset for each in (False, True))

    def suspects(self, marks: Mapping[str, str], are_labels: bool) -> Iterator[tuple[str, list[Guess]]]:
        """Each name that may be a mistake, with what it may stand for, the likeliest first."""
        harmless = self._harmless[are_labels]
        if len(harmless) > MAX_REMEMBERED:
            harmless.intersection_update(self._right[are_labels])
        unseen = [name for name in marks if name not in harmless]
        for name in sorted(unseen, key=lambda each: OWN not in each.lower())[:MAX_EXAMINED]:
            if guesses := self._guesses(name, are_labels):
                yield name, [guess for guess in guesses if guess.suits(marks[name])]
            else:
                harmless.add(name)

    def right_names(self, marks: Mapping[str, str], are_labels: bool) -> Iterator[tuple[str, list[Guess]]]:
        """As `suspects`, for the names that would be right on a pod."""
        for each in self.declared:
            if each.is_label is are_labels and each.name in marks:
                yield each.name, [Guess(each, Match.SAME)]

    def _guess(self, typed: str, is_label: bool) -> list[Guess]:
        prefix, _, stem = (
            _OWN_WITHOUT_SLASH.sub(f"{OWN}/", typed, 1).rpartition("/")
            if "/" not in typed
            else typed.rpartition("/")
        )
        prefix = prefix.lower()
        is_own = OWN in prefix or any(is_typo_of(part, OWN) for part in prefix.split(".")[-3:])
        matches = (
            (each, _match(prefix, stem, each))
            for each in self.declared
            if is_own or not (prefix and each.is_own)
        )
        # People choose a label with no prefix freely, so it says nothing.
        guesses = [
            Guess(each, match)
            for each, match in matches
            if match and not (is_label and match is Match.NO_PREFIX)
        ]
        return sorted(guesses, key=lambda guess: guess.match.value)


def _match(prefix: str, stem: str, declared: Declared) -> Match | None:
    right_prefix, _, right_stem = declared.name.rpartition("/")
    typed, right = _squashed(stem), _squashed(right_stem)
    if right_prefix and not prefix:
        return Match.NO_PREFIX if typed == right else None
    if not (declared.is_own or _is_alike(prefix, right_prefix)):
        return None
    if typed == right:
        return Match.SAME
    if is_typo_of(typed, right):
        return Match.TYPO
    if not declared.is_own:
        return None  # The domain's owner may have other tools.
    words, right_words = {each.lower() for each in _WORD.findall(stem)}, set(right_stem.split("-"))
    shorter, longer = sorted((typed, right), key=len)
    if (
        words >= right_words
        or words <= right_words
        or (len(shorter) > 3 and shorter in longer)
        or typed in map(_squashed, declared.name.also_called)
    ):
        return Match.PART
    return Match.BY_VALUE if declared.name.values else None


def _is_alike(prefix: str, right: str) -> bool:
    """Whether the domains are the same but for their endings, or for a typo."""
    return (prefix.rpartition(".")[0] or prefix) == (right.rpartition(".")[0] or right) or is_typo_of(
        prefix, right
    )


def _squashed(stem: str) -> str:
    return re.sub("[-_.]", "", stem.lower())
