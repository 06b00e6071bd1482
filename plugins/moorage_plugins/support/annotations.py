"""The annotations by which pods ask for Moorage's own rules, read as people type them."""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, wraps
from typing import NamedTuple, TypeVar

from moorage import Annotation, Pod, Status
from moorage_plugins.support.common import ZONE

T = TypeVar("T")

HA = Annotation(
    "moorage.dev/ha",
    example="quorum",
    values=r"quorum|copies *= *\d+",
    also_called=("high-availability", "quorum", "copies"),
    needs_group=True,
)
HA_KEY = Annotation("moorage.dev/ha-topology-key", example=ZONE, also_called=("failure-domain",), needs=HA)
HA_REPLICAS = Annotation("moorage.dev/ha-replicas", example="5", needs=HA, on_workload=True)
STABLE = Annotation("moorage.dev/stable", example="required", values="required")
PLACEMENT = Annotation("moorage.dev/placement", example=f"spread={ZONE}, pack=example.com/rack")
WEIGHTS = Annotation(
    "moorage.dev/spread-weights", example="example.com/datacenter=east:2, example.com/datacenter=west:1"
)
MAX_PER = Annotation(
    "moorage.dev/max-per",
    example="kubernetes.io/hostname=1, example.com/rack=4",
    values=r"(?!copies\b)[-\w./]+ *= *\d+( *,.*)?",
    needs_group=True,
)
SCALE_DOWN = Annotation("moorage.dev/scale-down", example="off", on_workload=True)
REBALANCE = Annotation("moorage.dev/rebalance", example="auto")
GANG = Annotation("moorage.dev/gang", example="train", also_called=("pod-group",))
GANG_SIZE = Annotation("moorage.dev/gang-size", example="8", also_called=("min-member",), needs=GANG)
GANG_KEY = Annotation("moorage.dev/gang-topology-key", example=ZONE, needs=GANG)
GANG_PREFERRED = Annotation("moorage.dev/gang-preferred-topology", example="example.com/rack", needs=GANG)
GANG_DISRUPTION = Annotation("moorage.dev/gang-disruption", example="all", needs=GANG)

MAX_LEVELS = 8
MAX_LIMITS = 8
MAX_WEIGHTS = 256
MAX_NUMBER = 1_000_000
MAX_LENGTH = 32_768

_CHOICES: dict[str, str] = {HA: '"quorum" or "copies=3"', STABLE: '"preferred" or "required"'}
_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = re.compile(rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}")


class Malformed(ValueError):
    def __init__(self, name: str, value: str, problem: str) -> None:
        example = _CHOICES.get(name) or f'"{name.example if isinstance(name, Annotation) else ZONE}"'
        super().__init__(f"annotation {name}: {_quoted(value)} {problem}; a right value is {example}")


def refusing_malformed(pre_filter: Callable[[T, Pod], Status | None]) -> Callable[[T, Pod], Status | None]:
    """A `pre_filter` that reads annotations makes the pod wait if one is malformed."""

    @wraps(pre_filter)
    def guarded(self: T, pod: Pod) -> Status | None:
        try:
            return pre_filter(self, pod)
        except Malformed as error:
            return Status.unresolvable(str(error))

    return guarded


@lru_cache(maxsize=256)
def is_off(text: str) -> bool:
    return _keyword(text) == "off"


def read_stable(text: str) -> str:
    if _keyword(text) not in ("preferred", "required", "off"):
        raise Malformed(STABLE, text, "is no known mode")
    return _keyword(text)


@lru_cache(maxsize=256)
def read_ha(text: str) -> int | None:
    """The K of `copies=K`, or None for `quorum`."""
    rule, equals, copies = _keyword(text).partition("=")
    if rule.strip() == "copies" and equals:
        return read_count(HA, copies)
    if rule != "quorum" or equals:
        raise Malformed(HA, text, "is no known rule")
    return None


def read_count(name: str, text: str) -> int:
    digits = _keyword(text)
    if not (re.fullmatch("[0-9]{1,7}", digits) and 1 <= int(digits) <= MAX_NUMBER):
        raise Malformed(name, text.strip(), f"is not a whole number from 1 to {MAX_NUMBER:,}")
    return int(digits)


@lru_cache(maxsize=256)
def read_key(name: str, text: str) -> str:
    key = _trimmed(text)
    if not _LABEL_KEY.fullmatch(key):
        raise Malformed(name, key, "is not a label key")
    return key


@lru_cache(maxsize=256)
def read_keys(name: str, text: str) -> tuple[str, ...]:
    parts = text.replace(",", " ").split(maxsplit=MAX_LEVELS)
    if not 1 <= len(parts) <= MAX_LEVELS:
        raise Malformed(name, text.strip(), f"is not a list of 1 to {MAX_LEVELS} label keys")
    return tuple(dict.fromkeys(read_key(name, each) for each in parts))


def read_disruption(text: str) -> bool:
    """Whether the gang is evicted whole."""
    if (word := _keyword(text)) not in ("all", "single", "off"):
        raise Malformed(GANG_DISRUPTION, text.strip(), 'is neither "all" nor "single"')
    return word == "all"


class Level(NamedTuple):
    pack: bool
    path: tuple[str, ...]  # Its label key, after those of the levels above it.
    weights: Mapping[str, float]


def levels_of(pod: Pod) -> tuple[Level, ...]:
    return _read_levels(pod.annotations.get(PLACEMENT), pod.annotations.get(WEIGHTS))


@lru_cache(maxsize=256)
def _read_levels(placement: str | None, weighting: str | None) -> tuple[Level, ...]:
    levels: dict[str, Level] = {}
    weights: dict[str, dict[str, float]] = {}
    for way, text in _pairs(PLACEMENT, placement, MAX_LEVELS):
        key = read_key(PLACEMENT, text)
        if way.lower() not in ("spread", "pack"):
            raise Malformed(PLACEMENT, way, "is neither spread nor pack")
        if key in levels:
            raise Malformed(PLACEMENT, key, "is named twice")
        levels[key] = Level(way.lower() == "pack", (*levels, key), weights.setdefault(key, {}))
    for key, text in _pairs(WEIGHTS, weighting, MAX_WEIGHTS):
        value, weight = _read_weight(text)
        if key not in levels or levels[key].pack:
            raise Malformed(WEIGHTS, key, f"is no spread level of {PLACEMENT}")
        if value in weights[key]:
            raise Malformed(WEIGHTS, f"{key}={value}", "is named twice")
        weights[key][value] = weight
    return tuple(levels.values())


def _read_weight(text: str) -> tuple[str, float]:
    value, _, number = (part.strip() for part in text.partition(":"))
    weight = float(number) if re.fullmatch(r"[0-9]*\.?[0-9]{1,9}", number) else math.nan
    if not (re.fullmatch(_NAME, value) and 0 < weight <= MAX_NUMBER):
        raise Malformed(
            WEIGHTS, text, f"is not a label value, a colon and a weight above 0 and up to {MAX_NUMBER:,}"
        )
    return value, weight


def limits_of(pod: Pod) -> Mapping[str, int]:
    return _read_limits(pod.annotations.get(MAX_PER))


@lru_cache(maxsize=256)
def _read_limits(text: str | None) -> Mapping[str, int]:
    limits: dict[str, int] = {}
    for key, limit in _pairs(MAX_PER, text, MAX_LIMITS):
        if key in limits:
            raise Malformed(MAX_PER, key, "is named twice")
        limits[read_key(MAX_PER, key)] = read_count(MAX_PER, limit)
    return limits


def _pairs(name: str, text: str | None, most: int) -> list[tuple[str, str]]:
    """A list such as `a=b, c=d`."""
    if text is None:
        return []
    if len(text) > MAX_LENGTH:
        raise Malformed(name, text, f"is longer than {MAX_LENGTH:,} characters")
    entries = _trimmed(text).split(",")
    if len(entries) > most:
        raise Malformed(name, text, f"has {len(entries)} entries, and at most {most} are allowed")
    for entry in entries:
        if entry.count("=") != 1:
            raise Malformed(name, entry.strip(), 'needs one "="')
    return [(left.strip(), right.strip()) for left, _, right in (entry.partition("=") for entry in entries)]


def _trimmed(text: str) -> str:
    return text.strip().removesuffix(",").rstrip()


def _keyword(text: str) -> str:
    return _trimmed(text).lower()


def _quoted(text: str) -> str:
    return ascii(text if len(text) <= 80 else f"{text[:77]}...")
