"""Users' text: showing it without letting it steer a terminal, and telling a typo from another word."""

import re

_CREDENTIALS = re.compile(
    r"""(?<=://)[^\s/@:]{0,200}:(?!\d{1,5}[/\s'"?]).{0,500}@  # A password may hold anything, but is no port.
      | (?<=://)[^\s/]{1,500}@
      | (?<![^\s'"(=])[^\s/@:'"(=]{1,200}:(?!//)[^\s'"]{1,500}@(?!sha\d)  # With no scheme, unlike an image.
      | (?<=port:\ ')[^']{1,500}@  # What urllib takes for a port.
      | \?[\w.%\[\]-]{1,200}(?:=[^\s'"]*|(?<=[\w-]{8})[^\s'"]*)  # A query, or a bare token.
    """,
    re.VERBOSE,
)


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def is_typo_of(typed: str, word: str) -> bool:
    """Whether they are equal but for case and one slip, or two in a long word, or none in a short one."""
    return _within(typed.lower(), word.lower(), 0 if len(word) < 4 else 1 if len(word) < 10 else 2)


def _within(one: str, other: str, slips: int) -> bool:
    """A slip is a letter that is missing, added or wrong, or two that are swapped."""
    if one == other or not slips or abs(len(one) - len(other)) > slips:
        return one == other
    same = next(
        (at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]),
        min(len(one), len(other)),
    )
    one, other = one[same:], other[same:]
    rests = [(one[1:], other), (one, other[1:]), (one[1:], other[1:]), (one[1::-1] + one[2:], other)]
    return any(_within(*rest, slips - 1) for rest in rests)


def without_credentials(text: str) -> str:
    """Less the user, the password and the query of each URL. Libraries quote those in their errors."""
    return _CREDENTIALS.sub("", text) if "@" in text or "?" in text else text


def error_text(error: BaseException) -> str:
    """What somebody else's code raised, fit to be shown on a pod."""
    while isinstance(error, BaseExceptionGroup):  # Its own message says only how many there are.
        error = error.exceptions[0]
    try:
        said = without_credentials(str(error))
    except Exception:
        said = ""
    return f"{type(error).__name__}: {said}".removesuffix(": ")
