"""What an unquoted YAML scalar means to kubectl, whose parser is neither YAML 1.1 nor 1.2."""

import math
import re
from functools import lru_cache
from sys import intern
from typing import Any

_WORDS: dict[str, Any] = {
    **dict.fromkeys(["y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"], True),
    **dict.fromkeys(["n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"], False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **{f"{sign}.{word}": float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "Inf", "INF")},
}
_INTEGER = re.compile(
    r"[-+]?(?:0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})"
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")


def plain_value(text: str) -> Any:
    """Dates and times of day stay text, and so does a number that 64 bits cannot hold."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if (match := _INTEGER.fullmatch(digits)) and -(2**63) <= (
        number := int(digits, 8 if match["octal"] else 0)
    ) < 2**64:
        return number
    return float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text


@lru_cache(maxsize=4096)
def plain_key(text: str) -> str:
    """A key is read as a value, and then turned back into text."""
    value = plain_value(text)
    return str(value).lower() if isinstance(value, int) else intern(text)
