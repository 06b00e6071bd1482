"""Programs are written against the names in public_api.txt. One may be added, but never removed or renamed."""

from pathlib import Path

import moorage
import moorage.testing


def public_names():
    for module in (moorage, moorage.testing):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
            exported = getattr(module, name)
            if isinstance(exported, type) and exported.__module__.startswith("moorage"):
                yield from (f"{module.__name__}.{name}.{each}" for each in vars(exported) if each[0] != "_")


def test_the_public_names_are_those_that_are_pinned():
    assert sorted(public_names()) == Path(__file__).with_name("public_api.txt").read_text().split()
