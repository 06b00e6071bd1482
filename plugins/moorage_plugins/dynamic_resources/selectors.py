"""CEL selectors. The library is loaded with the first of them, so that start-up does not pay for it."""

import re
from functools import cache, lru_cache
from typing import Any

import msgspec

from moorage_plugins.dynamic_resources.cel_types import FUNCTIONS, quantity, semver
from moorage_plugins.dynamic_resources.objects import DeviceSpec

_TEXT = r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'"""
_LOOKUP = re.compile(rf"{_TEXT}|\bdevice\s*\.\s*(attributes|capacity)(?=\s*\[)")


def traits_of(driver: str, device: DeviceSpec) -> bytes:
    """All that a selector can see of a device. Devices that look alike share their verdicts."""
    return msgspec.json.encode((driver, device.attributes, device.capacity))


def compile_error(expression: str) -> str:
    program = _compile(expression)
    return program if isinstance(program, str) else ""


@lru_cache(maxsize=2**17)
def verdict(expression: str, traits: bytes) -> bool | str:
    """Whether the device matches, or what went wrong."""
    program = _compile(expression)
    if isinstance(program, str):
        return program
    compiled, domains = program
    try:
        result = compiled.eval(data={"device": _variable(traits, domains)}).value()
    except (RuntimeError, ValueError) as error:
        result = str(error)
    return result if isinstance(result, bool) else f"CEL runtime error: {_brief(result)}, not true or false"


@lru_cache(maxsize=1024)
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


def _variable(traits: bytes, domains: list[str]) -> dict[str, Any]:
    driver, attributes, capacity = msgspec.json.decode(traits)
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
