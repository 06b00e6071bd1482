"""Label selectors as kubectl's `-l` takes them."""

import re

from moorage.model.selectors import Requirement, Selector

_TERM = re.compile(
    r"""\s*(?:
        !\s*(?P<absent>[\w./-]+)
      | (?P<key>[\w./-]+)
        (?: \s*(?P<sign>==|=|!=|<|>)\s*(?P<value>[\w.-]*) | \s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\) )?
    )\s*(?:,(?!\s*$)|$)""",
    re.VERBOSE | re.ASCII,
)
_OPERATORS = {"=": "In", "==": "In", "!=": "NotIn", "<": "Lt", ">": "Gt", "in": "In", "notin": "NotIn"}


def parse_selector(text: str) -> Selector:
    """Raises ValueError. The empty text matches everything."""
    requirements, position = [], 0
    while position < len(text):
        term = _TERM.match(text, position)
        if term is None:
            raise ValueError(f'{text!r} is not a label selector such as "zone=a" or "rack in (r1,r2)"')
        requirements.append(_requirement(term))
        if problem := requirements[-1].problem:
            raise ValueError(problem)
        position = term.end()
    return Selector(tuple(requirements))


def _requirement(term: re.Match[str]) -> Requirement:
    if term["absent"]:
        return Requirement(key=term["absent"], operator="DoesNotExist")
    if operator := term["sign"] or term["word"]:
        values = (term["value"] or term["values"] or "").split(",")
        return Requirement(
            key=term["key"], operator=_OPERATORS[operator], values=tuple(map(str.strip, values))
        )
    return Requirement(key=term["key"], operator="Exists")
