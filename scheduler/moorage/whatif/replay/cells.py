"""The numbers and times in a trace's cells. Each reader raises a ValueError that says what was expected."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from string import ascii_letters

from moorage.model.quantity import thousandths

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.'’\s])\d{3}(\1\d{3})*(?!\1)([.,]\d+)?")  # noqa: RUF001
_DATE = re.compile(
    r"(\d{1,4})([-/.])(\d{1,2})\2(\d{1,4})(?:,?[ T]+(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([AP]M)?)?",
    re.IGNORECASE,
)
_MONTH_NAMED = re.compile(r"(\d\d?[- ][A-Za-z]+|[A-Za-z]+ \d\d?),?[- ](\d{4}|\d\d)\b")
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def plain(text: str, delimiter: str) -> str:
    """With no marks between thousands, and a point before decimals. Only commas between cells tell which is which."""
    number = text.rstrip(ascii_letters)
    return _ungrouped(number.rstrip().replace("\N{MINUS SIGN}", "-"), delimiter) + text[len(number) :]


def _ungrouped(text: str, delimiter: str) -> str:
    if not (grouped := _GROUPED.fullmatch(text)):
        return text.replace(",", ".")
    mark = grouped[1]
    if mark in ",." and not (grouped[2] or grouped[3]):
        if delimiter != ",":
            raise ValueError(f"{mark!r} may mark thousands or decimals; save it with no thousands separator")
        if mark == ".":
            return text
    return text.replace(mark, "").replace(",", ".")


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.replace(",", ".")) or _GROUPED.fullmatch(text))


def seconds(text: str, most: int) -> float:
    if not (_NUMBER.fullmatch(text) and 0 <= float(text) <= most):
        raise ValueError(f"expected seconds, from 0 to {most:,}")
    return float(text)


def whole(text: str, least: int, most: int) -> int:
    if not (_NUMBER.fullmatch(text) and float(text).is_integer() and least <= float(text) <= most):
        raise ValueError(f"expected a whole number from {least:,} to {most:,}")
    return int(float(text))


def quantity(text: str, example: str) -> int:
    """In thousandths."""
    with suppress(ValueError):
        if 0 <= (amount := thousandths(text)) < 2**62:
            return amount
    raise ValueError(f"expected a quantity such as {example}")


def namespace(text: str) -> str:
    if not _NAMESPACE.fullmatch(text.lower()):
        raise ValueError("expected the name of a namespace: up to 63 letters, digits and inner '-'")
    return text.lower()


def moments(text: str) -> tuple[float | None, float | None]:
    """Seconds since 1970 if days come before months, and if they come after. With no zone, it is in UTC."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))
        return (stamp := moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()), stamp
    if not (found := _DATE.fullmatch(_in_digits(text))):
        return None, None
    first, second, third = (int(found[each]) for each in (1, 3, 4))
    if len(found[1]) == 4:
        return (same := _moment(first, second, third, found)), same
    year = third + 2000 * (third < 100)
    day_first = _moment(year, second, first, found)
    return day_first, day_first if found[2] == "." else _moment(year, first, second, found)


def _in_digits(text: str) -> str:
    """13-Mar-25 and March 13, 2025 become 13.3.25 and 13.3.2025."""
    if found := _MONTH_NAMED.match(text):
        day, name = sorted(re.split("[- ]", found[1]))  # Digits sort before letters.
        for form in ("%b", "%B"):
            with suppress(ValueError):
                return f"{day}.{time.strptime(name, form).tm_mon}.{found[2]}{text[found.end() :]}"
    return text


def _moment(year: int, month: int, day: int, found: re.Match[str]) -> float | None:
    hour, minute, second = int(found[5] or 0), int(found[6] or 0), float((found[7] or "0").replace(",", "."))
    if found[8]:
        if hour > 12:
            return None
        hour = hour % 12 + 12 * (found[8].upper() == "PM")
    try:
        return datetime(year, month, day, hour, minute, int(second), tzinfo=UTC).timestamp() + second % 1
    except ValueError:
        return None
