"""Durations in Go's notation."""

import re

from moorage.framework.config.errors import FieldError

_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = rf"([0-9]{{1,19}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})"


def parse_duration(text: str, path: str) -> float:
    """In seconds."""
    if not re.fullmatch(rf"[+-]?(0|({_TERM})+)", text):
        raise FieldError(path, f"{text!r:.100} is no duration; write it like 15s, 1m30s or 500ms")
    total = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_TERM, text))
    return -total if text.startswith("-") else total
