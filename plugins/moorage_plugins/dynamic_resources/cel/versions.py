"""Semantic versions. Each travels as a map whose `value` is tagged bytes, equal when the versions are."""

import re
from typing import Any

from moorage_plugins.dynamic_resources.cel.signatures import Functions, accepts

_NUMBER, _WORDS = r"(0|[1-9]\d*)", r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_WORDS}))?(?:\+{_WORDS})?", re.ASCII)


def semver(text: str, normalize: bool = False) -> dict[str, bytes]:
    if normalize and (short := re.fullmatch(r"v?(\d+(?:\.\d+){0,2})([-+].*)?", text, re.ASCII)):
        numbers = short[1].split(".")
        if len(numbers) == 3 or not short[2]:
            text = ".".join(str(int(each)) for each in [*numbers, "0", "0"][:3]) + (short[2] or "")
    form = _VERSION.fullmatch(text)
    if form is None or not all(map(_is_valid_part, [form[1], form[2], form[3], *(form[4] or "").split(".")])):
        raise ValueError(f"{text!r} is not a semantic version")
    return {"value": b"v" + text.partition("+")[0].encode()}


def _is_valid_part(part: str) -> bool:
    return not part.isdigit() or (part == str(int(part)) and int(part) < 2**64)


def _precedence(value: bytes) -> tuple[Any, ...]:
    form = _VERSION.fullmatch(value[1:].decode()) if value[:1] == b"v" else None
    if form is None:
        raise ValueError("a version is needed")
    words = [(0, int(each)) if each.isdigit() else (1, each) for each in (form[4] or "").split(".")]
    return int(form[1]), int(form[2]), int(form[3]), not form[4], words


def _compare(left: bytes, right: bytes) -> int:
    first, second = _precedence(left), _precedence(right)
    return (first > second) - (first < second)


FUNCTIONS: Functions = [
    ("semver", "STRING MAP", semver),
    ("semver", "STRING BOOL MAP", semver),
    ("isSemver", "STRING BOOL", accepts(semver)),
    ("isSemver", "STRING BOOL BOOL", accepts(semver)),
    (".compareTo", "BYTES BYTES INT", _compare),
    (".isGreaterThan", "BYTES BYTES BOOL", lambda a, b: _compare(a, b) > 0),
    (".isLessThan", "BYTES BYTES BOOL", lambda a, b: _compare(a, b) < 0),
    (".major", "BYTES INT", lambda a: _precedence(a)[0]),
    (".minor", "BYTES INT", lambda a: _precedence(a)[1]),
    (".patch", "BYTES INT", lambda a: _precedence(a)[2]),
]
