"""Converts the file's values to typed ones. Unlike msgspec alone, it refuses unknown keys at any depth."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import inspect as types

from moorage.framework.config.errors import FieldError, unknown

_RECORDS = (types.StructType, types.DataclassType, types.TypedDictType)
_IN_YAML_TERMS = {"object": "a mapping", "array": "a list", "str": "text", "int": "an integer"}
_IN_YAML_TERMS |= {"float": "a number", "bool": "true or false", "null": "nothing"}


def camel_case(name: str) -> str:
    return re.sub(r"(?<=[^\W_])_+([^\W_])", lambda match: match[1].upper(), name)


def decode(value: Any, target: Any, path: str = "") -> Any:
    """`value` as the type `target`. Keys are in camel case, and a null field is one that was left out."""
    try:
        return msgspec.convert(_prepare(value, types.type_info(target), path), target, str_keys=True)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$")
        raise FieldError((path + camel_case(where.rstrip("`"))).lstrip("."), reword(problem)) from None


def reword(problem: str) -> str:
    if missing := re.fullmatch("Object missing required field `(.*)`", problem):
        return f"{camel_case(missing[1])} is required"
    if problem.startswith("Expected"):
        problem = re.sub(r"`(\w+)(?: \| null)?`", lambda m: _IN_YAML_TERMS.get(m[1], m[0]), problem)
    return problem[:1].lower() + problem[1:]


def _prepare(value: Any, info: types.Type, path: str) -> Any:
    """Checks the names in `value`. A value of the wrong shape is left for msgspec to refuse."""
    match info, value:
        case types.Metadata(), _:
            return _prepare(value, info.type, path)
        case types.UnionType(), _:
            fitting = [member for member in info.types if _fits(value, member)]
            return _prepare(value, fitting[0], path) if len(fitting) == 1 else value
        case ((types.StructType() | types.DataclassType() | types.TypedDictType()), Mapping()):
            return _prepare_record(value, info, path)
        case types.DictType(), Mapping():
            return {key: _prepare(each, info.value_type, f"{path}.{key}") for key, each in value.items()}
        case types.CollectionType(), list() | tuple():
            return [_prepare(each, info.item_type, f"{path}[{i}]") for i, each in enumerate(value)]
        case types.TupleType(), list() | tuple() if len(value) == len(info.item_types):
            return [_prepare(each, info.item_types[i], f"{path}[{i}]") for i, each in enumerate(value)]
        case types.IntType(), float() if value.is_integer():
            return int(value)
        case ((types.LiteralType() | types.EnumType()), str()) if value not in _choices(info):
            raise FieldError(path, unknown("value", value, map(str, _choices(info))))
    return value


def _prepare_record(value: Mapping[str, Any], info: Any, path: str) -> dict[str, Any]:
    fields = {camel_case(f.name) if f.name == f.encode_name else f.encode_name: f for f in info.fields}
    prepared = {}
    for key, each in value.items():
        if key == getattr(info, "tag_field", None):
            prepared[key] = each
        elif key not in fields:
            raise FieldError(path, unknown("field", key, fields))
        elif each is not None:
            prepared[fields[key].encode_name] = _prepare(each, fields[key].type, f"{path}.{key}".lstrip("."))
    return prepared


def _fits(value: Any, member: types.Type) -> bool:
    """Whether msgspec would read `value` as this member of a union."""
    if isinstance(member, types.Metadata):
        return _fits(value, member.type)
    if isinstance(value, Mapping):
        if isinstance(member, types.StructType) and member.tag_field:
            return bool(value.get(member.tag_field, member.tag) == member.tag)
        return isinstance(member, (*_RECORDS, types.DictType))
    if isinstance(value, list | tuple):
        return isinstance(member, types.CollectionType | types.TupleType)
    if isinstance(value, str):
        return isinstance(member, types.StrType | types.LiteralType | types.EnumType)
    return isinstance(member, types.IntType | types.FloatType)


def _choices(info: Any) -> list[Any]:
    return list(info.values) if isinstance(info, types.LiteralType) else [each.value for each in info.cls]
