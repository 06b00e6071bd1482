"""A plugin's arguments: its annotated class attributes, filled from `pluginConfig`."""

import copy
import inspect
import re
import typing
from collections.abc import Mapping
from typing import Any

import msgspec

from moorage.framework.config.decode import camel_case, decode
from moorage.framework.config.defaults import KUBE_SCHEDULER_POINTS
from moorage.framework.config.errors import ConfigError, FieldError, unknown
from moorage.framework.config.schema import API_VERSION
from moorage.framework.hooks import overrides
from moorage.framework.plugin import Plugin

_CLASS_VARIABLE = re.compile(r"(\w+\.)?ClassVar\b")


def argument_types(plugin: type[Plugin]) -> dict[str, Any]:
    reserved = inspect.get_annotations(Plugin).keys() - {"poll_seconds", "stale_seconds"}
    declared = {
        name: (base, annotation)
        for base in reversed(plugin.__mro__)
        if base is not Plugin or overrides(plugin, "poll")
        for name, annotation in inspect.get_annotations(base).items()
        if not name.startswith("_") and name not in reserved
    }
    return {
        name: _resolve(base, name, annotation)
        for name, (base, annotation) in declared.items()
        if not _CLASS_VARIABLE.match(str(annotation))
    }


def _resolve(owner: type, name: str, annotation: Any) -> Any:
    # One at a time: the annotations that are no arguments may name types that only a type checker imports.
    holder = type("Holder", (), {"__annotations__": {name: annotation}, "__module__": owner.__module__})
    nested_classes = {key: value for key, value in vars(owner).items() if isinstance(value, type)}
    try:
        hint = typing.get_type_hints(holder, localns=nested_classes, include_extras=True)[name]
        msgspec.inspect.type_info(hint)
    except Exception as error:
        raise ConfigError(
            f"plugin {owner.__name__}: the type of its argument {name!r} cannot be used: {error}. "
            "If it is no argument, start its name with an underscore."
        ) from None
    return hint


def given_arguments(plugin: type[Plugin], args: Any, path: str) -> dict[str, Any]:
    """The arguments that `args` sets, by attribute name."""
    hints = argument_types(plugin)
    names = {camel_case(name): name for name in hints}
    header = {"apiVersion": API_VERSION, "kind": f"{plugin.name}Args"}
    given = {}
    for key, value in decode({} if args is None else args, dict[str, Any], path).items():
        if key not in names and key not in header:
            raise FieldError(path, unknown(f"{plugin.name} argument", key, names))
        if value is None:
            continue
        if key in names:
            given[names[key]] = decode(value, hints[names[key]], f"{path}.{key}")
        elif plugin.name in KUBE_SCHEDULER_POINTS and value != header[key]:
            raise FieldError(f"{path}.{key}", f"change {value!r} to {header[key]!r}")
    return given


def all_arguments(plugin: type[Plugin], given: Mapping[str, Any], path: str) -> dict[str, Any]:
    """`given`, and a copy of the default for each of the others."""
    arguments = {}
    for name in argument_types(plugin):
        if name in given:
            arguments[name] = given[name]
        elif hasattr(plugin, name):
            arguments[name] = copy.deepcopy(getattr(plugin, name))
        else:
            raise FieldError(path, f"{plugin.name} needs the argument {camel_case(name)!r}")
    return arguments
