"""Reads one pod's metadata, and its workload's, as their author meant them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from moorage.engine.calls import FAULTS
from moorage.engine.mistakes.names import Declared, Guess, Match, Names
from moorage.model.meta import Metadata
from moorage.model.pod import Pod

MAX_MARKS = 16  # Each costs a copy of the metadata, and a word with its plugin.


class Mark(NamedTuple):
    """An annotation or a label that may be a mistake."""

    name: str
    value: str
    is_label: bool
    guesses: list[Guess]
    workload: str = ""  # If it is on a workload itself, that workload's kind and name.

    def __str__(self) -> str:
        itself = f"{'label' if self.is_label else 'annotation'} {self.name}"
        return f"{itself} of {self.workload}" if self.workload else itself


@dataclass
class Reading:
    pod: Pod  # With what was plainly meant put in.
    warnings: list[tuple[str, str]] = field(default_factory=list)  # The reason and note of each event.
    read: set[str] = field(default_factory=set)  # The pod's annotations that those events are about.
    doubt: str = ""  # Why the pod must wait.


def marks_of(names: Names, metadata: Metadata, workload: str = "") -> list[Mark]:
    marks = []
    for is_label, given in ((False, metadata.annotations), (True, metadata.labels)):
        found = list(names.suspects(given, is_label))
        if workload:
            found += [
                each
                for each in names.right_names(given, is_label)
                if not each[1][0].declared.name.on_workload
            ]
        marks += [Mark(name, given[name], is_label, guesses, workload) for name, guesses in found if guesses]
    return marks


def read(pod: Pod, marks: list[Mark]) -> Reading:
    """Whether a mark matters is told by its plugin's `requirement`, of the pod as it would be without the mistakes."""
    reading, meant = Reading(pod), pod
    if len(marks) > MAX_MARKS:
        reading.doubt = f"over {MAX_MARKS} names may be mistakes, such as {marks[0]}: mend or rename them"
        return reading
    for mark in marks:
        if _is_plain(mark.guesses[0]):
            meant = _with(meant, mark.guesses[0].declared, mark.value)
    for mark in sorted(marks, key=lambda each: not _is_plain(each.guesses[0])):
        guess = mark.guesses[0]
        if reading.doubt:
            break
        if not _is_plain(guess):
            _read_unclear(reading, mark)
        elif (guess.match is Match.SAME and guess.declared.is_own) or _is_required(guess.declared, meant):
            _read_plain(reading, mark, guess.declared)
    return reading


def that_matter(marks: list[Mark], template: Pod) -> list[Mark]:
    """Of a workload's own marks, which are read again for each of its pods."""
    if len(marks) > MAX_MARKS:
        return marks[: MAX_MARKS + 1]
    return [each for each in marks if _is_plain(each.guesses[0]) or read(template, [each]).doubt]


def _is_plain(guess: Guess) -> bool:
    """Under another's prefix, a name that is one letter off may be another tool's."""
    return guess.match is Match.SAME or (guess.match is Match.TYPO and guess.declared.is_own)


def _read_plain(reading: Reading, mark: Mark, declared: Declared) -> None:
    given = _given(reading.pod, declared)
    is_misplaced = bool(mark.workload) or mark.is_label is not declared.is_label
    if given is None:
        reading.pod = _with(reading.pod, declared, mark.value)
        reason = "MisplacedAnnotation" if mark.workload or mark.is_label else "UnknownAnnotation"
        if not is_misplaced:
            note = f"{mark} is unknown, and is read as the right name: did you mean {declared.name}?"
        else:
            where = "a label" if declared.is_label else "an annotation"
            note = (
                f"{mark} is read as the pod's {declared.name}: make it {where} of the pod, or of its template"
            )
        reading.warnings.append((reason, note))
        reading.read.add(mark.name)
    elif given != mark.value:
        other = _with(reading.pod, declared, mark.value, overwrite=True)
        if _is_required(declared, other) or (not is_misplaced and _is_required(declared, reading.pod)):
            reading.doubt = (
                f"{mark} and the pod's {declared.name} disagree: keep only {declared.name}, on the pod"
            )


def _read_unclear(reading: Reading, mark: Mark) -> None:
    """A guess that the value supports comes before one that only the name does."""
    for declared, match in sorted(
        mark.guesses, key=lambda each: not Guess(each.declared, Match.BY_VALUE).suits(mark.value)
    ):
        if _given(reading.pod, declared) is not None:
            if match is Match.PART and _is_required(declared, reading.pod):
                reading.doubt = (
                    f"{mark} may be meant as a requirement: say it in {declared.name}, or rename it"
                )
            continue
        tunes_one = match is Match.NO_PREFIX and declared.name.needs
        if tunes_one or _is_required(declared, _with(reading.pod, declared, mark.value)):
            form = f'{declared.name}: "{declared.name.example or "..."}"'
            where = f"{'label' if declared.is_label else 'annotation'} {form}"
            reading.doubt = (
                f"{mark} may be meant as a requirement: give the pod the {where} in its place, or rename it"
            )
            return


def _given(pod: Pod, declared: Declared) -> str | None:
    return (pod.labels if declared.is_label else pod.annotations).get(declared.name)


def _with(pod: Pod, declared: Declared, value: str, overwrite: bool = False) -> Pod:
    if not overwrite and _given(pod, declared) is not None:
        return pod
    place, marks = ("labels", pod.labels) if declared.is_label else ("annotations", pod.annotations)
    return replace(pod, metadata=replace(pod.metadata, **{place: {**marks, str(declared.name): value}}))


def _is_required(declared: Declared, pod: Pod) -> bool:
    try:
        return declared.plugin is not None and declared.plugin.requirement(pod) is not None
    except FAULTS:
        return True  # Its attempt will fail, and say why.
