"""How a wrong configuration is reported."""

import difflib
from collections.abc import Iterable


class ConfigError(Exception):
    """The configuration, a flag or a plugin file is wrong. The text is ready to print."""


class FieldError(Exception):
    """A fault in the configuration file. `load_settings` adds the file's name."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"{path}: {problem}" if path else problem)


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Says that `name` is no known `what`, and offers the nearest name, or else all of them."""
    names = {each.lower(): each for each in known}
    if nearest := difflib.get_close_matches(str(name).lower()[:100], names, n=1):
        advice = f"did you mean {names[nearest[0]]!r}?"
    else:
        advice = f"choose from {', '.join(sorted(names.values()))}" if names else "there are none"
    return f"unknown {what} {name!r:.100}; {advice}"
