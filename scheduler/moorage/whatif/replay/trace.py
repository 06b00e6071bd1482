"""A trace: the jobs of a CSV file, in its order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from moorage.whatif.inputs.manifest import InputError
from moorage.whatif.replay import cells
from moorage.whatif.replay.sheet import Row, Sheet
from moorage.whatif.wording import some

GPU = "nvidia.com/gpu"
YEAR = 366 * 86_400
MAX_JOBS, MAX_PODS, MAX_GANG, MAX_YEARS = 500_000, 1_000_000, 10_000, 5
LATEST = 2**33  # In seconds since 1970, so it also catches milliseconds.

_READERS: dict[str, Callable[[str], Any]] = {
    "duration": partial(cells.seconds, most=YEAR),
    "pods": partial(cells.whole, least=1, most=MAX_GANG),
    "cpu": partial(cells.quantity, example="2 or 500m"),
    "memory": lambda text: -(-cells.quantity(text, "16Gi or 512Mi") // 1000),
    "gpu": partial(cells.whole, least=0, most=1_000_000),
    "team": cells.namespace,
    "priority": partial(cells.whole, least=-(2**31), most=1_000_000_000),
    "limit": partial(cells.whole, least=1, most=2**31 - 1),
}
_REQUIRED = ("submit", "duration")
_DAYS_OF_2000 = 36_526


@dataclass(frozen=True, slots=True)
class TracedJob:
    row: int
    submit: float
    duration: float
    pods: int = 1
    cpu: int = 0  # In thousandths. This and the next two are for each pod.
    memory: int = 0
    gpu: int = 0
    team: str = "default"
    priority: int = 0
    limit: int | None = None

    @property
    def run_time(self) -> float:
        return min(self.duration, self.limit or self.duration)

    @property
    def requests(self) -> dict[str, int]:
        asked = ((GPU, self.gpu), ("cpu", self.cpu), ("memory", self.memory))
        return {name: amount for name, amount in asked if amount}


@dataclass(frozen=True)
class Trace:
    source: str
    jobs: list[TracedJob]
    notes: list[str]


def read_trace(path: Path) -> Trace:
    sheet = Sheet(path, _REQUIRED, [name for name in _READERS if name not in _REQUIRED])
    rows = list(islice(sheet, MAX_JOBS + 1))
    if not rows:
        raise InputError(f"{path}: there is no job in it")
    if len(rows) > MAX_JOBS:
        raise sheet.error(rows[-1].number, "", f"is past the limit of {MAX_JOBS:,} jobs; replay a part")
    for row in rows:
        for name in _REQUIRED:
            if name not in row.cells:
                raise sheet.error(row.number, name, "is empty")
    jobs = [_job(sheet, row, submit) for row, submit in zip(rows, _submits(sheet, rows), strict=True)]
    _check_size(sheet, jobs)
    notes = [f"These columns were not read: {some(sheet.ignored, 8)}."] if sheet.ignored else []
    return Trace(str(path), jobs, notes)


def _job(sheet: Sheet, row: Row, submit: float) -> TracedJob:
    values = {name: _read(sheet, row, name, _READERS[name]) for name in row.cells if name != "submit"}
    return TracedJob(row.number, submit, **values)


def _read(sheet: Sheet, row: Row, column: str, reader: Callable[[str], Any]) -> Any:
    text = row.cells[column]
    try:
        return reader(text if column == "team" else cells.plain(text, sheet.delimiter))
    except ValueError as error:
        raise _fault(sheet, row, column, str(error)) from None


def _fault(sheet: Sheet, row: Row, column: str, problem: str) -> InputError:
    return sheet.error(row.number, column, f'"{row.cells[column][:60]}": {problem}')


def _submits(sheet: Sheet, rows: Sequence[Row]) -> list[float]:
    """The first row says whether they are seconds or times."""
    if cells.is_number(rows[0].cells["submit"]):
        return _seconds(sheet, rows)
    orders: dict[int, list[float]] = {0: [], 1: []}  # Days first and months first, while each reads all rows.
    for row in rows:
        moments = cells.moments(row.cells["submit"])
        for order in list(orders):
            if (moment := moments[order]) is not None and 0 <= moment <= LATEST:
                orders[order].append(moment)
            else:
                del orders[order]
        if not orders:
            advice = "or seconds" if row is rows[0] else "written like those above it"
            raise _fault(sheet, row, "submit", f"expected a time such as 2025-03-31 14:00:00, {advice}")
    readings = list(orders.values())
    for row, one, other in zip(rows, readings[0], readings[-1], strict=True):
        if one != other:
            raise _fault(sheet, row, "submit", "the day or the month may come first; write it as YYYY-MM-DD")
    return readings[0]


def _seconds(sheet: Sheet, rows: Sequence[Row]) -> list[float]:
    """A spreadsheet keeps a time as days since 1900, and saves it so if its cell has lost the format."""
    submits: list[float] = [_read(sheet, row, "submit", partial(cells.seconds, most=LATEST)) for row in rows]
    if all(_DAYS_OF_2000 <= each < 2 * _DAYS_OF_2000 for each in submits):
        for row, each in zip(rows, submits, strict=True):
            if round(each, 3) != each:
                advice = "format the column as a date and time, or round seconds to 3 decimals"
                raise _fault(sheet, row, "submit", f"looks like a spreadsheet's count of days; {advice}")
    return submits


def _check_size(sheet: Sheet, jobs: Sequence[TracedJob]) -> None:
    first, pods = min(jobs, key=lambda job: job.submit), 0
    for job in jobs:
        if (pods := pods + job.pods) > MAX_PODS:
            raise sheet.error(
                job.row, "pods", f"is past the limit of {MAX_PODS:,} pods in all; replay a part"
            )
        if job.submit - first.submit > MAX_YEARS * YEAR:
            raise sheet.error(job.row, "submit", f"is more than {MAX_YEARS} years after row {first.row}")
