"""A replay for people: the same tables as text and as a page, with the configurations side by side."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from moorage.model.text import printable
from moorage.whatif.html import as_html, bullets, document, table
from moorage.whatif.replay.plot import as_svg
from moorage.whatif.replay.results import Played, Run, Summary, Waits
from moorage.whatif.replay.trace import GPU
from moorage.whatif.wording import counted, paragraphs, span

_NAMES = {GPU: "GPU", "cpu": "CPU", "memory": "Memory"}
_UNITS = {GPU: "GPU", "cpu": "CPU", "memory": "Gi"}


class _Table(NamedTuple):
    title: str
    head: list[str]
    rows: list[list[str]]


def as_text(runs: Sequence[Run]) -> str:
    tables = (_aligned([[each.title, *each.head], *each.rows]) for each in _tables(runs))
    return paragraphs([[_heading(runs)], *tables, _left_waiting(runs), _notes(runs)])


def as_page(played: Sequence[Played]) -> str:
    runs = [each.run for each in played]
    body = [
        as_svg(played),
        *(
            part
            for each in _tables(runs)
            for part in table(each.title, ["", *each.head], each.rows, "counts")
        ),
        *(f'<p class="bad">{as_html(line)}</p>' for line in _left_waiting(runs)),
        *bullets("Notes", _notes(runs)),
    ]
    return document("replay", _heading(runs), body)


def _heading(runs: Sequence[Run]) -> str:
    jobs = runs[0].jobs
    return f"{counted(len(jobs), 'job')}, submitted over {span(max(each.submit for each in jobs))}"


def _tables(runs: Sequence[Run]) -> Iterator[_Table]:
    yield _waits("Wait by size (mean / p95)", runs, lambda each: {**each.by_size, "all": each.waits})
    yield _waits("Wait by team (mean / p95)", runs, lambda each: each.by_team)
    totals = [dict(_totals(run.summary)) for run in runs]
    rows = [[name, *(each[name] for each in totals)] for name in totals[0]]
    yield _Table("In all", [run.config for run in runs], rows)


def _waits(title: str, runs: Sequence[Run], groups: Callable[[Summary], dict[str, Waits]]) -> _Table:
    columns = [groups(run.summary) for run in runs]
    rows = [
        [name, f"{waits.jobs:,}", *(_wait(column[name]) for column in columns)]
        for name, waits in columns[0].items()
    ]
    return _Table(title, ["jobs", *(run.config for run in runs)], rows)


def _wait(waits: Waits) -> str:
    if waits.mean is None or waits.p95 is None:
        return "never started"
    never = f" ({waits.never_started:,} never started)" * bool(waits.never_started)
    return f"{span(waits.mean)} / {span(waits.p95)}{never}"


def _totals(summary: Summary) -> Iterator[tuple[str, str]]:
    for name, share in summary.allocation.items():
        yield f"{_NAMES[name]} allocation", f"{share:.1%}"
    yield "Evictions", f"{summary.evictions:,}"
    for name, lost in list(summary.lost_work.items())[:1]:
        yield "Work lost to evictions", f"{lost / 3600:,.1f} {_UNITS[name]} hours"
    yield "Stopped at their limit", f"{summary.stopped_at_limit:,}"
    yield "Last job ended after", "-" if summary.last_end is None else span(summary.last_end)


def _left_waiting(runs: Sequence[Run]) -> list[str]:
    return [
        f"{run.config} left {counted(len(left), 'job')} waiting, such as row {left[0].row}: {left[0].message}"
        for run in runs
        if (left := [each for each in run.jobs if each.end is None])
    ]


def _notes(runs: Sequence[Run]) -> list[str]:
    notes = (
        note if all(note in each.notes for each in runs) else f"{run.config}: {note}"
        for run in runs
        for note in run.notes
    )
    return list(dict.fromkeys(notes))


def _aligned(rows: list[list[str]]) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
