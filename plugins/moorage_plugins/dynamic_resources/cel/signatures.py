"""How a function that is written in Python is described to the library."""

from collections.abc import Callable
from typing import Any

# Each has a name, the CEL types of its parameters and its result, and a body. Methods begin with a dot.
# The library crashes the process if it hands Python a list or a map that holds an optional value. So a function that
# takes a LIST or a MAP must have a name that begins with `_`, which only a checked call in `translation` can reach.
Functions = list[tuple[str, str, Callable[..., Any]]]


def accepts(parse: Callable[..., object]) -> Callable[..., bool]:
    """The test that goes with a parser, as `isQuantity` goes with `quantity`."""

    def test(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return test
