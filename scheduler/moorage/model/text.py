"""Users' text: showing it without letting it steer a terminal, and telling a typo from another word."""

import re

_URL_USER = re.compile(r"://(?:[^\s/@:]{0,200}:.{0,500}|[^\s/]{1,500})@")  # A password may hold anything.
_URL_QUERY = re.compile(r"""(://[^\s?'"]{1,2000})\?[^\s'"]+""")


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
    return _URL_QUERY.sub(r"\1", _URL_USER.sub("://", text))
