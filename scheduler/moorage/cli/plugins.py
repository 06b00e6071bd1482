"""`moorage plugins`."""

import inspect
import re
import sys
from typing import Annotated, Any, get_args, get_origin

import msgspec
import typer

from moorage.cli.options import Config, Format, Output, Plugins, settings_of, show_warnings
from moorage.framework.config import ProfileSettings, Settings
from moorage.framework.config.arguments import argument_types
from moorage.framework.config.decode import camel_case
from moorage.framework.hooks import HOOKS, HOOKS_AT, overrides, points_of
from moorage.framework.plugin import Plugin
from moorage.whatif.wording import paragraphs


class Argument(msgspec.Struct):
    name: str
    type: str
    required: bool
    default: Any


class Use(msgspec.Struct):
    """A plugin as one profile has it."""

    name: str
    points: list[str]
    weight: int | None  # None where it does not score.
    arguments: dict[str, Any]


class Listed(msgspec.Struct):
    name: str
    summary: str
    source: str
    enabled: bool
    hooks: list[str]
    arguments: list[Argument]
    profiles: list[Use]


def plugins(config: Config = None, plugin: Plugins = None, output: Output = Format.TEXT) -> None:
    """List the plugins that are installed and enabled, with their hooks and arguments."""
    settings = settings_of(config, plugin)
    listed = [_describe(each, settings) for each in settings.installed.values()]
    # The built-ins first, so that one's own end up next to the prompt.
    listed.sort(key=lambda each: (not each.source.startswith("moorage_plugins."), each.name))
    if output is Format.JSON:
        typer.echo(_json({"plugins": listed, "warnings": settings.warnings}))
        return
    for each in listed:
        typer.echo(paragraphs([_lines(each, settings)]))
    show_warnings(settings)


def _describe(plugin: type[Plugin], settings: Settings) -> Listed:
    module = sys.modules[plugin.__module__]
    uses = [_use(plugin.name, profile) for profile in settings.profiles if plugin.name in profile.plugins]
    return Listed(
        name=plugin.name,
        summary=" ".join(inspect.cleandoc(plugin.__doc__ or "").partition("\n\n")[0].split()),
        source=module.__name__ if module.__spec__ else str(module.__file__),
        enabled=bool(uses),
        hooks=[hook for hook in HOOKS if overrides(plugin, hook)],
        arguments=[
            Argument(camel_case(name), _spelt(hint), not hasattr(plugin, name), getattr(plugin, name, None))
            for name, hint in argument_types(plugin).items()
        ],
        profiles=uses,
    )


def _use(name: str, profile: ProfileSettings) -> Use:
    points = [point for point in HOOKS_AT if name in profile.points[point]]
    settings = profile.plugins[name]
    arguments = {camel_case(key): value for key, value in settings.arguments.items()}
    return Use(profile.name, points, settings.weight if "score" in points else None, arguments)


def _spelt(hint: Any) -> str:
    """A type as its author wrote it, without modules and constraints."""
    if get_origin(hint) is Annotated:
        return _spelt(get_args(hint)[0])
    return re.sub(r"\b(\w+\.)+(?=[A-Za-z_])", "", hint.__name__ if isinstance(hint, type) else str(hint))


def _lines(plugin: Listed, settings: Settings) -> list[str]:
    served = points_of(settings.installed[plugin.name])
    lines = [f"{plugin.name}  ({plugin.source})", f"  hooks:    {', '.join(plugin.hooks) or 'none'}"]
    for each in plugin.arguments:
        default = "required" if each.required else f"default {_json(each.default)}"
        lines.append(f"  argument: {each.name}: {each.type}, {default}")
    for use in plugin.profiles:
        facts = [f"in profile {use.name}"]
        facts += [f"weight {use.weight}"] * (use.weight is not None)
        facts += [f"off at {point}" for point in HOOKS_AT if point in served and point not in use.points]
        facts += [
            f"{each.name}={_json(use.arguments[each.name])}"
            for each in plugin.arguments
            if use.arguments[each.name] != each.default
        ]
        lines.append(f"  enabled:  {', '.join(facts)}")
    return lines if plugin.enabled else [*lines, "  enabled:  no"]


def _json(value: Any) -> str:
    return msgspec.json.encode(value, enc_hook=repr).decode()
