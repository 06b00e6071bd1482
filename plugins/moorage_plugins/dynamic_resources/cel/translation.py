"""Rewrites what Kubernetes' CEL has and the library lacks.

Kubernetes gives an empty map for an unknown domain, though `in` does not find it. The library's maps have no
default, so each lookup in a map of domains gets one. To find those lookups, every value has a depth: how many
lookups lead from it to a map of domains. It is 1 for `device`, 0 for `device.attributes`, and None for most.
"""

from collections.abc import Sequence
from typing import NamedTuple

from moorage_plugins.dynamic_resources.cel.lists import MARK
from moorage_plugins.dynamic_resources.cel.tokens import CLOSERS, is_operator, text_of

_MAX_NESTING = 64  # Twice what the compiler takes.
_LOOPS = {"all", "exists", "exists_one", "existsOne", "map", "filter", "sortBy"} | {
    "transformList",
    "transformMap",
    "transformMapEntry",
}
_OR_EMPTY = ".orValue({})"
_IS_PLAIN = (  # Of `each`: whether it is safe to hand to Python.
    "type(each) in [int, uint, double, string, bytes, bool, google.protobuf.Duration]"
)
_SUM = (
    f"size(items) == 0 ? 0 : !items.all(each, {_IS_PLAIN}) ? items.sumOfNonNumbers()"
    " : type(items[0]) == google.protobuf.Duration ? items._sumDurations()"
    " : type(items[0]) == uint ? uint(items._sum()) : items._sum()"
)
_MERGED = (
    f"maps.all(entries, entries.all(key, each, {_IS_PLAIN} || each.all(inner, each, {_IS_PLAIN})))"
    " ? maps._merged() : maps.transformMapOfNestedValues()"
)
_POSITIONS = "pair[0].transformList(at, each, each == pair[1], at)"
_ADDENDS = (
    "type(pair[0].mark) == int, type(pair[1]) == int ? string(pair[1]) + '000000000' : pair[1].value,"
    " type(pair[1]) == int || type(pair[1].mark) == int"
)
_Depths = dict[str, int | None]  # By variable.


class Unsupported(Exception):
    pass


class _Part(NamedTuple):
    text: str
    depth: int | None = None
    is_optional: bool = False


def translated(tokens: Sequence[str]) -> str:
    """Wrong syntax is passed on, for the compiler to report."""
    walk = _Walk(tokens)
    return f"{walk.expression({'device': 1}).text} {text_of(tokens[walk.at :])}"


class _Walk:
    def __init__(self, tokens: Sequence[str]) -> None:
        self._tokens = tokens
        self.at = self._nesting = 0

    def expression(self, depths: _Depths) -> _Part:
        """Up to a comma or a closing bracket. Its last operand gives the depth, which suits `?:` and `+`."""
        self._nesting += 1
        if self._nesting > _MAX_NESTING:
            raise Unsupported("it is nested too deeply")
        parts = []
        while (token := self._peek()) != "," and token not in CLOSERS:
            is_term = not is_operator(token) and token != "in"
            parts.append(self._term(depths) if is_term else _Part(self._next()))
        self._nesting -= 1
        return (parts[-1] if parts else _Part(""))._replace(text=text_of([each.text for each in parts]))

    def _term(self, depths: _Depths) -> _Part:
        value = self._primary(depths)
        while self._peek() in (".", "["):
            is_index = self._next() == "["
            mark = self._next() if self._peek() == "?" else ""
            if is_index:
                key = _listed(self._items(depths))
                rest = key + self._next()
                value = _lookup(value, f"[{mark}{rest}", f"[?{rest}", bool(mark))
                continue
            name = self._next()
            if self._peek() == "(" and not mark:
                value = self._method(value, name, depths)
            else:
                value = _lookup(value, f".{mark}{name}", f".?{name}", bool(mark))
        return value

    def _primary(self, depths: _Depths) -> _Part:
        token = self._next()
        if token not in ("(", "[", "{") and self._peek() != "(":
            return _Part(token, depths.get(token))
        opening = token if token in ("(", "[", "{") else token + self._next()
        items = self._items(depths)
        text, inner = f"{opening}{_listed(items)}{self._next()}", items[0] if items else _Part("")
        if opening == "has(" and inner.text.rstrip().endswith(_OR_EMPTY):
            return _Part(f"({inner.text} != null)")  # Kubernetes finds every domain that is named as a field.
        if token == "sign":
            return _Part(f"{text.removeprefix('sign')}.value.sign()")
        if token in ("(", "dyn"):
            return inner._replace(text=text)
        return _Part(text, _moved(inner.depth, 1) if token in ("[", "{") else None)

    def _method(self, receiver: _Part, name: str, depths: _Depths) -> _Part:
        _check_call(receiver.text.strip("(. )"), name, depths)
        self._next()
        items: list[_Part] = []
        while self._peek() not in CLOSERS:
            items.append(self._item(depths | _bound(receiver, name, items[:2])))
        if (closer := self._next()) != ")":
            return _Part(f"{receiver.text}.{name}({_listed(items)}{closer}")
        text = _call(receiver.text, name, [each.text for each in items])
        if name == "bind" and items:
            return items[-1]._replace(text=text)
        if name in ("map", "transformList") and items:
            return _Part(text, _moved(items[-1].depth, 1))
        return _Part(text, receiver.depth if name in ("value", "orValue", "filter") else None)

    def _items(self, depths: _Depths) -> list[_Part]:
        items = []
        while self._peek() not in CLOSERS:
            items.append(self._item(depths))
        return items

    def _item(self, depths: _Depths) -> _Part:
        item = self.expression(depths)
        if self._peek() == ",":
            self._next()
        return item

    def _peek(self) -> str:
        return self._tokens[self.at] if self.at < len(self._tokens) else ""

    def _next(self) -> str:
        token = self._peek()
        self.at += 1
        return token


def _check_call(receiver: str, name: str, variables: _Depths) -> None:
    """Our helpers and the `regex` library serve the translation alone. The estimate does not know their cost."""
    if name.startswith("_"):
        raise Unsupported(f"there is no function {name[:40]}")
    is_regex = receiver == "regex" and name in ("replace", "extract", "extractAll")
    if is_regex or (receiver == "format" and receiver not in variables):
        raise Unsupported(f"Moorage does not support the `{receiver}` library")


def _lookup(within: _Part, plain: str, optional: str, is_optional: bool) -> _Part:
    """`plain` is the lookup as it was written, and `optional` the same with a question mark."""
    is_optional |= within.is_optional
    if within.depth == 0:
        plain = optional + (".or(optional.of({}))" if is_optional else _OR_EMPTY)
    return _Part(within.text + plain, _moved(within.depth, -1), is_optional)


def _bound(receiver: _Part, macro: str, before: list[_Part]) -> _Depths:
    """The variables that a macro gives to the argument that follows those `before` it."""
    names = [each.text.strip("( )") for each in before]
    if macro == "bind":
        return {names[0]: before[1].depth} if len(before) == 2 else {}
    if macro in ("optMap", "optFlatMap"):
        return dict.fromkeys(names, receiver.depth)
    return dict.fromkeys(names, _moved(receiver.depth, -1)) if macro in _LOOPS else {}


def _call(receiver: str, name: str, arguments: list[str]) -> str:
    match name, arguments:
        case "indexOf" | "lastIndexOf", [sought]:  # The library has them for strings, and allows no overload.
            found = f"({_POSITIONS} + [-1])" if name == "indexOf" else f"([-1] + {_POSITIONS}).reverse()"
            either = f"type(pair[0]) == list ? {found}[0] : pair[0].{name}(pair[1])"
            return f"cel.bind(pair, [{receiver}, {sought}], {either})"
        case "find" | "findAll", [pattern, *limit]:  # RE2 finds the matches, in linear time.
            return f"regex.replace({receiver}, {pattern}, r'{MARK}\\0{MARK}')._{name}({', '.join(limit)})"
        case "min", []:
            return f"{receiver}.sort()[0]"
        case "max", []:
            return f"{receiver}.sort().reverse()[0]"
        case "isSorted", []:
            return f"cel.bind(items, {receiver}, items == items.sort())"
        case "sum", []:
            return f"cel.bind(items, {receiver}, {_SUM})"
        case "transformMap", [key, *rest, value]:
            return _call(receiver, "transformMapEntry", [key, *rest, f"{{{key}: {value}}}"])
        case "transformMapEntry", _:
            return f"cel.bind(maps, {receiver}.transformList({', '.join(arguments)}), {_MERGED})"
        case "unwrap", [optionals] if receiver == "optional":
            return _call(f"({optionals})", "unwrapOpt", [])
        case "unwrapOpt", []:
            return f"{receiver}.map(each, each.hasValue(), each.value())"
    return _call_on_amount(receiver, name, arguments)


def _call_on_amount(receiver: str, name: str, arguments: list[str]) -> str:
    """Quantities and versions are maps, and only their scalar entries go to Python."""
    match name, arguments:
        case "compareTo" | "isGreaterThan" | "isLessThan", [other]:
            return f"{receiver}.value.{name}(({other}).value)"
        case "major" | "minor" | "patch" | "sign" | "asApproximateFloat", []:
            return f"{receiver}.value.{name}()"
        case "isInteger", []:
            return f"(type({receiver}.mark) == int)"
        case "asInteger", []:
            return f"cel.bind(amount, {receiver}, amount.value._asInteger(type(amount.mark) == int))"
        case "add" | "sub", [other]:
            sign = 1 if name == "add" else -1
            return f"cel.bind(pair, [{receiver}, {other}], pair[0].value._add({_ADDENDS}, {sign}))"
    return f"{receiver}.{name}({', '.join(arguments)})"


def _listed(items: list[_Part]) -> str:
    return ", ".join(each.text for each in items)


def _moved(depth: int | None, by: int) -> int | None:
    return None if depth is None or depth + by < 0 else depth + by
