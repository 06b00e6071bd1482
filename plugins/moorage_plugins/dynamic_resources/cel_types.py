"""Kubernetes' quantities and versions for CEL. Each travels as tagged bytes, equal when the values are."""

import re
from collections.abc import Callable
from fractions import Fraction
from math import ceil
from typing import Any

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?\d{1,3}))?", re.ASCII)
_SCALES = {f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)} | {
    letter: Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)
}
_NANO = 10**9
_NUMBER, _WORDS = r"(0|[1-9]\d*)", r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_WORDS}))?(?:\+{_WORDS})?", re.ASCII)


def quantity(text: str) -> bytes:
    form = _QUANTITY.fullmatch(text)
    if form is None:
        raise ValueError(f"{text!r} is not a quantity")
    value = Fraction(form[1]) * _SCALES.get(form[2], Fraction(10) ** int(form[3] or 0))
    return b"q%d" % (ceil(abs(value) * _NANO) * (-1 if value < 0 else 1))


def semver(text: str, normalize: bool = False) -> bytes:
    if normalize and (short := re.fullmatch(r"v?(\d+(?:\.\d+){0,2})([-+].*)?", text)):
        numbers = [*short[1].split("."), "0", "0"][:3]
        text = ".".join(str(int(each)) for each in numbers) + (short[2] or "")
    if not _VERSION.fullmatch(text):
        raise ValueError(f"{text!r} is not a semantic version")
    return b"v" + text.partition("+")[0].encode()


def _nanos(value: bytes) -> int:
    if value[:1] != b"q":
        raise ValueError("a quantity is needed")
    return int(value[1:])


def _precedence(value: bytes) -> tuple[Any, ...]:
    form = _VERSION.fullmatch(value[1:].decode()) if value[:1] == b"v" else None
    if form is None:
        raise ValueError("a version is needed")
    words = [(0, int(each)) if each.isdigit() else (1, each) for each in (form[4] or "").split(".")]
    return int(form[1]), int(form[2]), int(form[3]), not form[4], words


def _compare(left: bytes, right: bytes) -> int:
    read: Callable[[bytes], Any] = _nanos if left[:1] == b"q" else _precedence
    return int(read(left) > read(right)) - int(read(left) < read(right))


def _is_integer(value: bytes) -> bool:
    return _nanos(value) % _NANO == 0 and abs(_nanos(value)) < 2**63 * _NANO


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return _nanos(value) // _NANO


def _accepts(parse: Callable[..., bytes]) -> Callable[..., bool]:
    def accepts(*arguments: Any) -> bool:
        try:
            return bool(parse(*arguments))
        except ValueError:
            return False

    return accepts


# Each has a name, the CEL types of its parameters and its result, and a body. Methods begin with a dot.
FUNCTIONS: list[tuple[str, str, Callable[..., Any]]] = [
    ("quantity", "STRING BYTES", quantity),
    ("isQuantity", "STRING BOOL", _accepts(quantity)),
    ("semver", "STRING BYTES", semver),
    ("semver", "STRING BOOL BYTES", semver),
    ("isSemver", "STRING BOOL", _accepts(semver)),
    ("isSemver", "STRING BOOL BOOL", _accepts(semver)),
    (".compareTo", "BYTES BYTES INT", _compare),
    (".isGreaterThan", "BYTES BYTES BOOL", lambda a, b: _compare(a, b) > 0),
    (".isLessThan", "BYTES BYTES BOOL", lambda a, b: _compare(a, b) < 0),
    (".isInteger", "BYTES BOOL", _is_integer),
    (".asInteger", "BYTES INT", _as_integer),
    (".asApproximateFloat", "BYTES DOUBLE", lambda a: _nanos(a) / _NANO),
    (".sign", "BYTES INT", lambda a: _compare(a, b"q0")),
    ("sign", "BYTES INT", lambda a: _compare(a, b"q0")),
    (".add", "BYTES BYTES BYTES", lambda a, b: b"q%d" % (_nanos(a) + _nanos(b))),
    (".add", "BYTES INT BYTES", lambda a, b: b"q%d" % (_nanos(a) + b * _NANO)),
    (".sub", "BYTES BYTES BYTES", lambda a, b: b"q%d" % (_nanos(a) - _nanos(b))),
    (".sub", "BYTES INT BYTES", lambda a, b: b"q%d" % (_nanos(a) - b * _NANO)),
    (".major", "BYTES INT", lambda a: _precedence(a)[0]),
    (".minor", "BYTES INT", lambda a: _precedence(a)[1]),
    (".patch", "BYTES INT", lambda a: _precedence(a)[2]),
]
