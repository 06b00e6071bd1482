"""CEL selectors. The library is loaded with the first of them, so that start-up does not pay for it."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from moorage_plugins.dynamic_resources.cel_cost import MAX_COST, MAX_TOKENS, cost_of, tokens_of
from moorage_plugins.dynamic_resources.cel_types import FUNCTIONS, quantity, semver
from moorage_plugins.dynamic_resources.pools import Device

UNKNOWN, YES, NO = range(3)  # Any higher answer is the number of an error.
TOO_COSTLY = (
    f"a CEL selector is too costly: it has over {MAX_TOKENS:,} tokens, "
    f"or might take over {MAX_COST // 1000} ms for one device"
)
_MAX_ERRORS = 16  # Distinct messages for one selector. They may quote each device's attributes.

_TEXT = r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'"""
_LOOKUP = re.compile(rf"{_TEXT}|\bdevice\s*\.\s*(attributes|capacity)(?=\s*\[)")
_PLAIN_LOOKUP = re.compile(r"\. driver |\. (?:attributes|capacity) \[ text \] \. (?:\? )?(\w+) (?!\()")

Entries = dict[str, dict[str, Any]]


class CelSelector:
    """One expression. Making one compiles it, at a cost of `setup_work`."""

    def __init__(self, expression: str) -> None:
        self.errors: dict[str, int] = {}
        self._tokens = tokens_of(expression)
        self.reads = _names_read(self._tokens)
        self._costs: dict[tuple[int, int], int | None] = {}
        self._program = _compile(expression) if cost_of(self._tokens, 1, 1) else TOO_COSTLY
        self.setup_work = 100 + len(expression) // 4 + 15 * min(len(self._tokens), MAX_TOKENS)

    @property
    def problem(self) -> str:
        """Why it can be evaluated for no device, if so."""
        return self._program if isinstance(self._program, str) else ""

    def judge(self, device: Device) -> tuple[int, int]:
        """The answer for the device, and the work that it took."""
        result, work = self._evaluate(*visible_part(device, self.reads))
        return self._number(result), work

    def _evaluate(self, driver: str, attributes: Entries, capacity: Entries) -> tuple[bool | str, int]:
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
        compiled, domains = self._program
        work += 40 + cost + 2 * len(domains) + 2 * len(attributes) + 10 * len(capacity)
        try:
            result = compiled.eval(data={"device": _variable(driver, attributes, capacity, domains)}).value()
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


def visible_part(device: Device, names: frozenset[str] | None) -> tuple[str, Entries, Entries]:
    """Its driver, and those of its attributes and capacities that have these names."""
    attributes, capacity = (
        {name: entry for name, entry in entries.items() if names is None or name.rpartition("/")[2] in names}
        for entries in (device.spec.attributes, device.spec.capacity)
    )
    return device.id[0], attributes, capacity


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


def _compile(expression: str) -> tuple[Any, list[str]] | str:
    """Kubernetes gives an empty map for an unknown domain, though `in` does not find it. The library's maps
    have no default, so lookups go to a second map, which also has every text of the expression as a domain.
    """
    rewritten = _LOOKUP.sub(lambda found: f"device.{found[3]}OrEmpty" if found[3] else found[0], expression)
    try:
        return _environment().compile(rewritten), [a or b for a, b in re.findall(_TEXT, expression)]
    except RuntimeError as error:
        return f"CEL compile error: {_brief(error)}"


def _brief(error: object) -> str:
    return re.sub(r"^([A-Z_]+: )+", "", str(error).partition("\n")[0])[:200]


def _variable(driver: str, attributes: Entries, capacity: Entries, domains: list[str]) -> dict[str, Any]:
    device = {"driver": driver, "allowMultipleAllocations": False}
    for field, entries, read in (("attributes", attributes, _attribute), ("capacity", capacity, _capacity)):
        by_domain: dict[str, dict[str, Any]] = {}
        for qualified, entry in entries.items():
            domain, _, name = qualified.rpartition("/")
            by_domain.setdefault(domain or driver, {})[name] = read(entry)
        device[field] = by_domain
        device[f"{field}OrEmpty"] = {domain: {} for domain in (driver, *domains)} | by_domain
    return device


def _attribute(entry: dict[str, Any]) -> Any:
    return semver(entry["version"]) if "version" in entry else next(iter(entry.values()), None)


def _capacity(entry: dict[str, Any]) -> bytes:
    return quantity(str(entry.get("value", 0)))


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    overloads: dict[str, list[cel.Overload]] = {}
    for name, types, body in FUNCTIONS:
        *parameters, result = (getattr(cel.Type, each) for each in types.split())
        overload = cel.Overload(f"{name} {types}", result, parameters, name.startswith("."), body)
        overloads.setdefault(name.lstrip("."), []).append(overload)
    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )
