"""What one evaluation of a CEL expression may cost at worst, worked out from its text.

An evaluation cannot be interrupted, and the library gives neither a cost nor a syntax tree that we could read.
The API server's own limit does not protect us: it accepts a list that doubles thirty times, and a regular
expression that takes this library a third of a second to compile.

So the tokens are walked once, with an upper bound on the size of every value. Costs are in microseconds.
Nothing here checks the syntax, which is left to the compiler.
"""

import math
import re
from collections.abc import Sequence
from itertools import zip_longest

from moorage_plugins.dynamic_resources.cel import addresses
from moorage_plugins.dynamic_resources.cel.environment import FUNCTIONS
from moorage_plugins.dynamic_resources.cel.tokens import CLOSERS, is_operator

MAX_COST = 20_000
MAX_TOKENS = 4_000  # The time to compile grows faster than the text.
_MAX_NESTING = 64  # Twice what the compiler takes.

# The most that a value holds at each depth. Three strings of up to ten characters are (3, 10).
Extent = tuple[int, ...]
_Variables = dict[str, Extent]
_SCALAR: Extent = (8,)
_LONGEST_TEXT = 96  # Among a device's names and values.

_PER_TOKEN, _PER_BYTE = 0.05, 0.006
_IN_PYTHON = {name.lstrip(".") for name, _, _ in FUNCTIONS} | {"sum", "add", "sub", "asInteger"}
_ON_ADDRESSES = {name.rpartition(".")[2] for name, _, _ in addresses.FUNCTIONS}
_TESTING_LOOPS = {"all", "exists", "exists_one", "existsOne"}
_TRANSFORMS = {"transformList", "transformMap", "transformMapEntry"}
_BUILDING_LOOPS = {"map", "filter", "sortBy", *_TRANSFORMS}
_SEARCHES = {"contains", "indexOf", "lastIndexOf", "split", "replace"}
_ON_SETS = {"contains", "equivalent", "intersects"}


class _OverLimit(Exception):
    pass


def cost_of(tokens: Sequence[str], domains: int, names: int) -> int | None:
    """On a device with that many domains of that many names each. None if it is past the limit."""
    if len(tokens) > MAX_TOKENS:
        return None
    walk = _Walk(tokens, (4, domains, names, _LONGEST_TEXT))
    try:
        walk.expression({})
    except _OverLimit:
        return None
    return math.ceil(walk.cost)


class _Walk:
    def __init__(self, tokens: Sequence[str], device: Extent) -> None:
        self.cost = 0.0
        self._tokens, self._device = tokens, device
        self._at = self._nesting = 0
        self._times = 1  # How often the loops around the present token may run it.

    def expression(self, variables: _Variables) -> Extent:
        """Up to a comma or a closing bracket. Of the operators, only `+` can make a larger value."""
        self._nesting += 1
        self._refuse_if(self._nesting > _MAX_NESTING)
        result: Extent = ()
        operand: Extent = ()
        operator = ""
        while (token := self._peek()) != "," and token not in CLOSERS:
            if is_operator(token) or token == "in":
                operator = self._next()
                continue
            term = self._term(variables)
            operand = _joined(operand, term) if operator == "+" and operand else term
            self._charge(math.prod(operand) * _PER_BYTE)
            result = _widest(result, operand)
        self._nesting -= 1
        return result or _SCALAR

    def _term(self, variables: _Variables) -> Extent:
        value = self._primary(variables)
        while (token := self._peek()) in (".", "[", "{"):
            self._refuse_if(token == "{")  # A protobuf message, which no selector needs.
            self._next()
            if token == "[":
                self._items(variables)
                value = _element(value)
                continue
            name = self._next()
            name = self._next() if name == "?" else name
            if self._peek() == "(":
                self._next()
                value = self._method(name, value, variables)
            else:
                value = (_LONGEST_TEXT,) if name == "driver" and value is self._device else _element(value)
        return value

    def _primary(self, variables: _Variables) -> Extent:
        token = self._next()
        if token == "(":
            return _widest(*self._items(variables))
        if token in "[{":
            items = self._items(variables)
            return (max(len(items), 1) * (2 if token == "{" else 1), *_widest(_SCALAR, *items))
        if token[-1] in "\"'":
            return (max(len(token.encode(errors="replace")) - 2, 1),)
        if self._peek() == "(":
            self._next()
            return self._call(token, self._items(variables))
        if token == "device":  # A variable may hide it, and a leading dot may reach past that.
            return _widest(variables[token], self._device) if token in variables else self._device
        return variables.get(token, _SCALAR)

    def _items(self, variables: _Variables) -> list[Extent]:
        """Those up to the closing bracket, which is passed."""
        items = []
        while self._peek() not in CLOSERS:
            items.append(self._item(variables))
        self._next()
        return items

    def _item(self, variables: _Variables) -> Extent:
        item = self.expression(variables)
        if self._peek() == ",":
            self._next()
        return item

    def _method(self, name: str, receiver: Extent, variables: _Variables) -> Extent:
        if name in _TESTING_LOOPS or name in _BUILDING_LOOPS:
            return self._loop(name, receiver, variables)
        if name in ("bind", "optMap", "optFlatMap"):
            variable = self._variable()
            value = self._item(variables) if name == "bind" else receiver
            return _widest(*self._items(variables | {variable: value}))
        return self._call(name, [receiver, *self._items(variables)])

    def _loop(self, name: str, receiver: Extent, variables: _Variables) -> Extent:
        length, outer, names = receiver[0], self._times, [self._variable()]
        if name in _TRANSFORMS or (name in _TESTING_LOOPS and self._is_at_variable()):
            names.append(self._variable())
        self._times *= length
        element = _element(receiver)
        body = _widest(*self._items(variables | dict.fromkeys(names, element)))
        if name in _BUILDING_LOOPS:
            self._charge(length * 0.04)  # The library copies the result so far for each element.
        if name in ("transformMap", "transformMapEntry"):
            body = (1, *_widest(body, element)) if name == "transformMap" else body
            self._charge(_python_cost(body))
            result = (length * body[0], *_element(body))
        elif name in ("map", "transformList"):
            result = (length, *body)
        else:
            result = _SCALAR if name in _TESTING_LOOPS else receiver
        self._times = outer
        return result

    def _is_at_variable(self) -> bool:
        """Whether the next argument is one word, in any number of parentheses, and another follows it."""
        rest = self._tokens[self._at :]
        opened = next((count for count, token in enumerate(rest) if token != "("), 0)
        return list(rest[opened + 1 : 2 * opened + 2]) == [")"] * opened + [","]

    def _variable(self) -> str:
        """The name that a macro's first argument gives. It may stand in parentheses."""
        name = ""
        while (token := self._next()) not in (",", ""):
            name = name if token in "()" else token
        return name

    def _call(self, name: str, inputs: list[Extent]) -> Extent:
        """A method's receiver is its first input."""
        first, last = (inputs[0], inputs[-1]) if inputs else (_SCALAR, _SCALAR)
        size, total = math.prod(first), sum(map(math.prod, inputs))
        if name in _ON_SETS and len(inputs) == 3:  # The first is the namespace, `sets`.
            self._charge(2 * inputs[1][0] * (math.prod(last) * _PER_BYTE + last[0] * _PER_TOKEN))
        elif name in _ON_ADDRESSES:
            self._charge(40 + total * 0.5)
        elif name in _IN_PYTHON:
            self._charge(_python_cost(*inputs))
        elif name in ("find", "findAll"):  # Each match may take a pass over the rest of the text.
            limit_tokens = 0 if len(inputs) < 3 else 3 if self._tokens[self._at - 3] == "-" else 2
            pattern = self._last_literal(skipped=limit_tokens)
            self._charge(_regex_cost(pattern, size * size) + _python_cost((size, *_SCALAR)))
        elif name in _SEARCHES:
            if name in ("indexOf", "lastIndexOf") and len(first) > 1:  # In a list, it is a building loop.
                self._charge(first[0] * (1 + first[0] * 0.04))
            self._charge(size * (total - size) * 0.0001)
        elif name in ("distinct", "sort", "min", "max", "isSorted"):
            self._charge(size * min(first[0], size if name == "distinct" else 16) * _PER_BYTE)
        elif name.startswith("get"):
            self._charge(25)  # It may look for a time zone.
        elif name == "matches":
            self._charge(_regex_cost(self._last_literal(), size))
        result = _result(name, first, last, inputs)
        if name == "range":
            self._refuse_if(not re.fullmatch("[0-9]{1,9}", count := self._last_literal()))
            result = (max(int(count), 1), *_SCALAR)
        self._charge((total + math.prod(result)) * _PER_BYTE)
        return result

    def _last_literal(self, skipped: int = 0) -> str:
        """The last argument of the call just passed, but for `skipped` tokens, if it is a single token."""
        end = max(self._at - skipped, 0)
        passed = self._tokens[max(end - 3, 0) : end]
        if skipped and passed[-1:] != [","]:
            return ""
        return passed[1] if len(passed) == 3 and passed[0] in "(," else ""

    def _peek(self) -> str:
        return self._tokens[self._at] if self._at < len(self._tokens) else ""

    def _next(self) -> str:
        token = self._peek()
        self._at += 1
        self._charge(_PER_TOKEN)
        return token

    def _charge(self, cost: float) -> None:
        self.cost += cost * self._times
        self._refuse_if(self.cost > MAX_COST)

    @staticmethod
    def _refuse_if(condition: bool) -> None:
        if condition:
            raise _OverLimit


def _result(name: str, first: Extent, last: Extent, inputs: list[Extent]) -> Extent:
    size, other = math.prod(first), math.prod(last)
    match name:
        case "first" | "last" | "min" | "max":
            return _element(first)
        case "flatten":
            return (math.prod(first[:-1]), *_widest(*(first[depth:] for depth in range(1, len(first)))))
        case "getQuery":
            return (size, size, size)
        case "getEscapedPath":
            return (3 * size,)
        case "split" | "findAll":
            return (size + 1, max(size, *_SCALAR))
        case "join":
            return (size + first[0] * (other if len(inputs) > 1 else 0),)
        case "replace":
            return ((size + 1) * (math.prod(inputs[min(2, len(inputs) - 1)] if inputs else ()) + 1),)
        case "quote":
            return (2 * other + 2,)
        case "format":
            return (220 * size + 4 * other,)  # The six characters of "%.999f" may give 1,300.
    return _widest(*inputs)


def _python_cost(*inputs: Extent) -> float:
    """Of a call to a function in Python, for which each element is converted."""
    return 6 + sum(math.prod(each) * 0.06 + (math.prod(each[:-1]) * 2 if each[1:] else 2) for each in inputs)


def _regex_cost(literal: str, text_size: int) -> float:
    """The pattern is compiled at each call. One that is computed, or spelt in character codes, could be anything."""
    if not literal.endswith(("'", '"')) or re.search(r"\\[xXuU0-7]", literal):
        return math.inf
    repeats = [
        (group, min(max(int(least), int(most or 0)), 1000))
        for group, least, most in re.findall(r"([)}]?)\{([0-9]{1,9}),?([0-9]{0,9})(?=\})", literal)
    ]
    copies = sum(count for group, count in repeats if not group)
    group_copies = min(math.prod(count or 1 for group, count in repeats if group), 1000)
    cost = (len(literal) + copies) * (4 + text_size * 0.01)
    if unicode_classes := len(re.findall(r"\\[pP]", literal)):
        cost += (unicode_classes + copies) * 1500
    return 10 + cost * group_copies


def _element(value: Extent) -> Extent:
    return value[1:] or value


def _widest(*values: Extent) -> Extent:
    return tuple(map(max, zip_longest(*values, fillvalue=1))) or _SCALAR


def _joined(left: Extent, right: Extent) -> Extent:
    return (left[0] + right[0], *_widest(left, right)[1:])
