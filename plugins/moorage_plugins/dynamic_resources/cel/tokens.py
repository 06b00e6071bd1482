"""CEL text as tokens. The library gives no syntax tree, so the estimate and the translation work on these."""

import re
from collections.abc import Sequence
from itertools import pairwise

CLOSERS = ("", ")", "]", "}")  # The empty token stands for the end of the text.
_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR][bB]? (?: \"\"\".*?\"\"\" | \'\'\'.*?\'\'\' | "[^"]*" | '[^']*' )
    | [bB]? (?: \"\"\"(?:\\.|[^\\])*?\"\"\" | \'\'\'(?:\\.|[^\\])*?\'\'\' | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' )
    | ["'].* | `[^`]*` | \d*\.\d+(?:[eE][+-]?\d+)? | \d+[eE][+-]\d+ | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)
_PAIRS = {"==", "!=", "<=", ">=", "&&", "||"}


def tokens_of(expression: str) -> list[str]:
    """Comments are dropped, and each character of an operator is a token."""
    return [token for token in _TOKEN.findall(expression) if not token.startswith("//")]


def text_of(tokens: Sequence[str]) -> str:
    return "".join(each if each + after in _PAIRS else f"{each} " for each, after in pairwise([*tokens, ""]))


def is_operator(token: str) -> bool:
    return len(token) == 1 and not (token.isalnum() or token in "_([{")
