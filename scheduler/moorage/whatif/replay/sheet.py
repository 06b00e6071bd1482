"""From a CSV file, as a spreadsheet saves it, to rows of named cells."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from moorage.framework.documents import DocumentError, read_bytes
from moorage.model.text import is_typo_of
from moorage.whatif.inputs.manifest import InputError

MAX_BYTES = 64 * 2**20
MAX_TITLE_ROWS = 20


class Row(NamedTuple):
    number: int  # As a spreadsheet shows it.
    cells: dict[str, str]  # Of the known columns, less those that are empty.


class Sheet:
    def __init__(self, path: Path, required: Sequence[str], optional: Sequence[str]) -> None:
        self.path, self._text = path, _text_of(path)
        self.delimiter, self._header_row, self._names = self._find_header(required)
        self._known = [*required, *optional]
        self.ignored = [name for name in self._names if name and name not in self._known]
        self._check_header(required)

    def error(self, row: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.path}: row {row}{f', column {column}' * bool(column)}: {problem}")

    def __iter__(self) -> Iterator[Row]:
        names = self._names
        for number, cells in islice(self._records(self.delimiter), self._header_row, None):
            if any(cells[len(names) :]):
                problem = f"is past the header's last column; quote any value that holds {self.delimiter!r}"
                raise self.error(number, str(len(names) + 1), problem)
            if any(cells):
                named = zip(names, cells, strict=False)
                yield Row(number, {name: cell for name, cell in named if cell and name in self._known})

    def _records(self, delimiter: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        text, number = io.StringIO(self._text, newline=""), 0
        try:
            reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict)
            for number, cells in enumerate(reader, 1):
                yield number, [each.strip() for each in cells]
        except csv.Error as error:
            raise self.error(number + 1, "", f"cannot be read, so check its quotes: {error}") from None

    def _find_header(self, required: Sequence[str]) -> tuple[str, int, list[str]]:
        """The first row that names the most of the required columns, and the delimiter with which it does."""
        rows = [
            (delimiter, number, [each.lower() for each in cells])
            for delimiter in ",;\t|"
            for number, cells in islice(self._records(delimiter, strict=False), MAX_TITLE_ROWS)
        ]
        best = max(rows, key=lambda row: len({*required} & {*row[2]}), default=None)
        if best is None or {*required}.isdisjoint(best[2]):
            raise InputError(f"{self.path}: has no header that names the columns {' and '.join(required)}")
        return best

    def _check_header(self, required: Sequence[str]) -> None:
        for name in self._known:
            if (times := self._names.count(name)) > 1:
                raise self.error(self._header_row, name, "is given twice")
            # To pass over "gpus" would replay jobs that ask for nothing.
            if not times and (meant := [each for each in self.ignored if _resembles(each, name)]):
                raise self.error(self._header_row, meant[0][:60], f"did you mean {name}?")
            if not times and name in required:
                raise self.error(self._header_row, name, "is missing")


def _resembles(typed: str, name: str) -> bool:
    return typed.partition("(")[0].strip() in (name, f"{name}s") or is_typo_of(typed, name)


def _text_of(path: Path) -> str:
    try:
        return read_bytes(path, MAX_BYTES).decode("utf-8-sig")
    except DocumentError as error:
        raise InputError(f"{path}: {error}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f'{path}: line {line} is not UTF-8 text; save it as "CSV UTF-8"') from None
