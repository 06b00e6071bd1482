"""CEL selectors: compiling one, and judging a device by it."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from moorage_plugins.dynamic_resources.cel.cost import MAX_COST, MAX_TOKENS, cost_of
from moorage_plugins.dynamic_resources.cel.environment import compiled
from moorage_plugins.dynamic_resources.cel.quantities import Quantity, quantity
from moorage_plugins.dynamic_resources.cel.tokens import tokens_of
from moorage_plugins.dynamic_resources.cel.translation import Unsupported, translated
from moorage_plugins.dynamic_resources.cel.versions import semver
from moorage_plugins.dynamic_resources.pools import Device

UNKNOWN, YES, NO = range(3)  # Any higher answer is the number of an error.
TOO_COSTLY = (
    f"a CEL selector is too costly: it has over {MAX_TOKENS:,} tokens, "
    f"or might take over {MAX_COST // 1000} ms for one device"
)
_MAX_ERRORS = 16  # Distinct messages for one selector. They may quote each device's attributes.

_PLAIN_LOOKUP = re.compile(
    r"\. (?:driver|allowMultipleAllocations) |\. (?:attributes|capacity) \[ text \] \. (?:\? )?(\w+) (?!\()"
)

Entries = dict[str, dict[str, Any]]


class CelSelector:
    """One expression. Making one compiles it, at a cost of `setup_work`."""

    def __init__(self, expression: str) -> None:
        self.errors: dict[str, int] = {}
        self._tokens = tokens_of(expression)
        self.reads = _names_read(self._tokens)
        self._costs: dict[tuple[int, int], int | None] = {}
        self._program: Any  # Or a message that says why there is none.
        self._program, length = _compile(self._tokens) if cost_of(self._tokens, 1, 1) else (TOO_COSTLY, 0)
        self.setup_work = 100 + len(expression) // 4 + 5 * min(len(self._tokens), MAX_TOKENS) + 15 * length

    @property
    def problem(self) -> str:
        """Why it can be evaluated for no device, if so."""
        return self._program if isinstance(self._program, str) else ""

    def judge(self, device: Device) -> tuple[int, int]:
        """The answer for the device, and the work that it took."""
        result, work = self._evaluate(*visible_part(device, self.reads))
        return self._number(result), work

    def _evaluate(
        self, driver: str, attributes: Entries, capacity: Entries, is_shared: bool
    ) -> tuple[bool | str, int]:
        if isinstance(self._program, str):
            return self._program, 5
        by_domain = Counter(name.rpartition("/")[0] or driver for name in (*attributes, *capacity))
        extent = (_rounded_up(len(by_domain)), _rounded_up(max(by_domain.values(), default=0)))
        work = 10
        if extent not in self._costs:
            self._costs[extent] = cost_of(self._tokens, *extent)
            work += 5 * len(self._tokens)
        if (cost := self._costs[extent]) is None:
            return TOO_COSTLY, work
        work += 40 + cost + 2 * len(attributes) + 12 * len(capacity)
        try:
            device = _variable(driver, attributes, capacity, is_shared)
            value = self._program.eval(data={"device": device})
            kind = value.type().name()  # Reading a value of any other kind may crash the library.
            result = value.plain_value() if kind in ("BOOL", "ERROR") else f"its type is {kind}"
        except (RuntimeError, ValueError) as error:
            result = str(error)
        if not isinstance(result, bool):
            result = f"CEL runtime error: {_brief(result)}, not true or false"
        return result, work

    def _number(self, result: bool | str) -> int:
        if isinstance(result, bool):
            return YES if result else NO
        if result not in self.errors and len(self.errors) >= _MAX_ERRORS:
            result = "CEL runtime error"
        return self.errors.setdefault(result, NO + 1 + len(self.errors))


def visible_part(device: Device, names: frozenset[str] | None) -> tuple[str, Entries, Entries, bool]:
    """Its driver, those of its attributes and capacities that have these names, and whether it can be shared."""
    attributes, capacity = (
        {name: entry for name, entry in entries.items() if names is None or name.rpartition("/")[2] in names}
        for entries in (device.spec.attributes, device.spec.capacity)
    )
    return device.id[0], attributes, capacity, bool(device.spec.allow_multiple_allocations)


def _names_read(tokens: Sequence[str]) -> frozenset[str] | None:
    """The attributes and capacities that an expression reads, or None unless each is named outright.

    Most devices have a serial number, which few selectors read. Leaving it out lets them share one evaluation.
    """
    names = set()
    for position, token in enumerate(tokens):
        if token == "device":
            after = ["text" if each[-1] in "'\"" else each for each in tokens[position + 1 : position + 10]]
            if not (lookup := _PLAIN_LOOKUP.match(" ".join(after) + " ")):
                return None
            names.add(lookup[1] or "")
    return frozenset(names - {""})


def _rounded_up(count: int) -> int:
    """To a power of two, so that few estimates serve all devices."""
    return 1 << max(count - 1, 0).bit_length()


def _compile(tokens: Sequence[str]) -> tuple[Any, int]:
    """The program, or a message that says why there is none, and how many tokens the compiler was given."""
    length = 0
    try:
        text = translated(tokens)
        length = len(tokens_of(text))
        return (compiled(text), length) if length <= MAX_TOKENS else (TOO_COSTLY, 0)
    except (RuntimeError, Unsupported) as error:
        return f"CEL compile error: {_brief(error)}", length


def _brief(error: object) -> str:
    return re.sub(r"^([A-Z_]+: )+", "", str(error).partition("\n")[0])[:200]


def _variable(driver: str, attributes: Entries, capacity: Entries, is_shared: bool) -> dict[str, Any]:
    device: dict[str, Any] = {"driver": driver, "allowMultipleAllocations": is_shared}
    for field, entries, read in (("attributes", attributes, _attribute), ("capacity", capacity, _capacity)):
        by_domain: dict[str, dict[str, Any]] = {}
        for qualified, entry in entries.items():
            domain, _, name = qualified.rpartition("/")
            by_domain.setdefault(domain or driver, {})[name] = read(entry)
        device[field] = by_domain
    return device


def _attribute(entry: dict[str, Any]) -> Any:
    if "versions" in entry:
        return [semver(each) for each in entry["versions"]]
    return semver(entry["version"]) if "version" in entry else next(iter(entry.values()), None)


def _capacity(entry: dict[str, Any]) -> Quantity:
    return quantity(str(entry.get("value", 0)))
