"""Kubernetes' quantities.

The library has no custom types, so a quantity travels as a map, whose `value` is the amount in billionths as text.
`isInteger` depends on how Kubernetes stores the amount: `1` is an integer and `1000m` is not, though they are equal.
The map's `mark` carries that as 0 or 0.0, which CEL also takes as equal.
"""

import re
from fractions import Fraction
from math import ceil

from moorage_plugins.dynamic_resources.cel.signatures import Functions, accepts

Quantity = dict[str, str | int | float]

_FORM = re.compile(r"([+-]?)(\d*)(?:\.(\d*))?(?:([KMGTPE])i|([numkMGTPE])|[eE]([+-]?\d{1,3}))?", re.ASCII)
_NANO, _MAX_INT = 10**9, 2**63 - 1


def quantity(text: str) -> Quantity:
    form = _FORM.fullmatch(text)
    if not text or form is None:
        raise ValueError(f"{text!r} is not a quantity")
    sign, whole, fraction, binary, decimal, exponent = form.groups("")
    digits = max(len(whole.lstrip("0")), 1) + len(fraction)
    scale = (3 * ("num kMGTPE".index(decimal) - 3) if decimal else int(exponent or 0)) - len(fraction)
    power = "KMGTPE".index(binary) + 1 if binary else 0
    # Kubernetes keeps a short number as an int64 with a scale, and any other as a big decimal.
    is_short = (not fraction and digits + 3 * power <= 14) if binary else (digits <= 18 and scale >= -9)
    if not (is_short or whole or fraction):
        raise ValueError(f"{text!r} is not a quantity")
    nanos = ceil(int(whole + fraction or 0) * Fraction(10) ** scale * 1024**power * _NANO)
    nanos = min(nanos, _MAX_INT * _NANO) if binary else nanos
    return _made(-nanos if sign == "-" else nanos, is_short and scale >= 0)


def _made(nanos: int, is_integer: bool) -> Quantity:
    return {"value": str(nanos), "mark": 0 if is_integer and abs(nanos) <= _MAX_INT * _NANO else 0.0}


def _as_integer(value: str, is_integer: bool) -> int:
    if not is_integer:
        raise ValueError("cannot convert value to integer")
    return int(value) // _NANO


def _sum(left: str, is_left_integer: bool, right: str, is_right_integer: bool, sign: int) -> Quantity:
    terms = [(int(left), is_left_integer), (sign * int(right), is_right_integer)]
    deciding = [is_integer for nanos, is_integer in terms if nanos] or [
        is_left_integer
    ]  # Zero lends no scale.
    return _made(sum(nanos for nanos, _ in terms), all(deciding))


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)


FUNCTIONS: Functions = [
    ("quantity", "STRING MAP", quantity),
    ("isQuantity", "STRING BOOL", accepts(quantity)),
    (".compareTo", "STRING STRING INT", lambda a, b: _sign(int(a) - int(b))),
    (".isGreaterThan", "STRING STRING BOOL", lambda a, b: int(a) > int(b)),
    (".isLessThan", "STRING STRING BOOL", lambda a, b: int(a) < int(b)),
    (".asApproximateFloat", "STRING DOUBLE", lambda a: int(a) / _NANO),
    (".sign", "STRING INT", lambda a: _sign(int(a))),
    ("._asInteger", "STRING BOOL INT", _as_integer),
    ("._add", "STRING BOOL STRING BOOL INT MAP", _sum),
]
