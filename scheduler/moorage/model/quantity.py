"""Kubernetes quantities, read exactly."""

import re
from collections.abc import Callable, Mapping
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, Context
from functools import lru_cache

Quantity = str | int | float

# Amounts live in int64 columns. A request saturates one above what a node can offer, so it fits nowhere.
MAX_REQUEST = 2**63 - 1
MAX_ALLOCATABLE = MAX_REQUEST - 1

_FORM = re.compile(
    r"([+-]?(?:\d+\.?\d*|\.\d+))(?:([KMGTPE]i)|([numkMGTPE])|[eE]([+-]?)0*(\d{1,19}))?", re.ASCII
)
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_EXACT = Context(prec=60, rounding=ROUND_CEILING, Emin=MIN_EMIN, Emax=MAX_EMAX)


@lru_cache(maxsize=1024)
def thousandths(quantity: Quantity) -> int:
    """The quantity times 1,000, rounded up, which is the precision that the API server stores."""
    form = _FORM.fullmatch(str(quantity).strip())
    if form is None or form[1].startswith("-"):
        raise ValueError(f"{quantity!r} is not a quantity such as 500m, 1.5 or 2Gi")
    digits, binary, decimal, sign, exponent = form.groups()
    whole, _, fraction = digits.partition(".")
    scale = (int(sign + exponent) if exponent else _DECIMAL.get(decimal, 0)) - len(fraction)
    scale = (scale + 2**31) % 2**32 - 2**31  # Kubernetes keeps it in an int32, so 3e4294967296 is 3.
    value = _EXACT.create_decimal(f"{whole}{fraction}e{3 + scale}")
    value = min(_EXACT.multiply(value, _BINARY.get(binary, 1)), _EXACT.create_decimal(MAX_REQUEST * 1000))
    return int(_EXACT.to_integral_value(value))


def whole_units(quantity: Quantity, resource: str = "") -> int:
    """A quantity such as `10Gi`, rounded up; for `cpu`, in millicores. Raises ValueError if it is none."""
    return amounts({resource: thousandths(quantity)}, MAX_REQUEST)[resource]


def amounts(milli: Mapping[str, int], ceiling: int) -> dict[str, int]:
    """From thousandths to the scheduler's units: millicores for CPU, whole units for the rest."""
    return {
        name: min(value if name == "cpu" else -(-value // 1000), ceiling) for name, value in milli.items()
    }


def parse_all(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return {name: thousandths(quantity) for name, quantity in quantities.items()}


def share_of(amount: int | str, whole: int, rounded: Callable[[float], int]) -> int:
    """A number, or a percentage such as "25%" of the whole. Raises ValueError."""
    if isinstance(amount, int):
        return amount
    if not (amount.endswith("%") and amount[:-1].isdecimal()):
        raise ValueError(f"{amount!r} is neither a whole number nor a percentage")
    return rounded(int(amount[:-1]) * whole / 100)


def quantity_of(amount: int, resource: str = "") -> str:
    """The reverse of `whole_units`."""
    if resource == "cpu":
        return f"{amount // 1000}" if amount % 1000 == 0 else f"{amount}m"
    units = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20))
    return next(
        (f"{amount // size}{unit}" for unit, size in units if amount and amount % size == 0), str(amount)
    )
