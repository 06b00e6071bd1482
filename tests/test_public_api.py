"""Programs are written against public_api.txt. A name or an optional parameter may be added, but none removed.

After an addition, `python tests/test_public_api.py > tests/public_api.txt` pins it.
"""

import inspect
import re
import typing
from pathlib import Path

import moorage
import moorage.testing
from moorage.cluster.cluster import Trial
from moorage.testing.client import Client
from moorage.testing.control_plane import ControlPlane, Process

ROOT = Path(__file__).parent.parent
PINNED = ROOT / "tests/public_api.txt"


def documented(*pages):
    """The words that are set as code, outside the examples."""
    text = re.sub(
        "```.*?```", "", "".join((ROOT / "docs" / page).read_text() for page in pages), flags=re.DOTALL
    )
    return set(re.findall(r"\w+", " ".join(re.findall("`([^`]+)`", text))))


def last_word(line):
    return line.partition("(")[0].rpartition(".")[2]


def parameters(member):
    """Their names and defaults, since callers may pass them by keyword."""
    function = getattr(member, "__func__", member)
    if not inspect.isfunction(function):
        return ""
    given = [
        each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")
    ]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in given]))


def members(name, cls):
    names = {*vars(cls), *inspect.get_annotations(cls)}
    return [f"{name}.{each}{parameters(vars(cls).get(each))}" for each in names if each[0] != "_"]


def parts_in(hint):
    """The parts of API objects that a plugin can reach from this type, exported or not."""
    if isinstance(hint, type) and issubclass(hint, moorage.Fields):
        inner = [*typing.get_type_hints(hint).values(), *hint.__bases__]
        return {hint}.union(*map(parts_in, inner))
    return set().union(*map(parts_in, typing.get_args(hint)))


def public_names():
    exported = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (moorage, moorage.testing)
        for name in module.__all__
    }
    for name, value in exported.items():
        yield name + parameters(value.__init__ if value is moorage.testing.Harness else value)
        if isinstance(value, type) and value.__module__.startswith("moorage"):
            yield from members(name, value)
    for cls in {Trial}.union(*map(parts_in, exported.values())) - {*exported.values()}:
        yield from members(f"reached.{cls.__name__}", cls)
    promised = documented("internals/control-plane.md")
    for cls in (ControlPlane, Client, Process):
        yield from (
            line for line in members(f"control_plane.{cls.__name__}", cls) if last_word(line) in promised
        )


def test_the_public_names_are_those_that_are_pinned():
    assert sorted(public_names()) == PINNED.read_text().splitlines()


def test_each_is_in_the_manual():
    manual = documented(
        "plugins/api.md",
        "plugins/plugins.md",
        "plugins/preemption.md",
        "plugins/plugin-testing.md",
        "internals/control-plane.md",
    )
    assert [line for line in PINNED.read_text().splitlines() if last_word(line) not in manual] == []


if __name__ == "__main__":
    print("\n".join(sorted(public_names())))
