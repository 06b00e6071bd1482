"""What the subcommands share: flags, and the way that bad input ends."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import msgspec
import typer

from moorage.framework.config import ConfigError, Settings, load_settings
from moorage.model.text import printable
from moorage.whatif.wording import paragraphs

Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="A KubeSchedulerConfiguration, as YAML or JSON."),
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        "--kubeconfig",
        metavar="FILE",
        help="By default: the configuration's, $KUBECONFIG, the pod's service account, ~/.kube/config.",
    ),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", help="Enable the plugins in this file. May be repeated."),
]
Poll = Annotated[
    bool,
    typer.Option("--poll/--no-poll", help="Let plugins fetch their outside data once, or leave them out."),
]


Files = Annotated[
    list[Path] | None,
    typer.Option("--filename", "-f", metavar="FILE|DIR|-", help="Manifests or dumps. May be repeated."),
]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the result as a page.")]


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, typer.Option("--output", "-o", help="For people, or for programs.")]


def settings_of(config: Path | None, plugin_files: list[Path] | None) -> Settings:
    try:
        settings = load_settings(config, plugin_files=plugin_files or ())
    except ConfigError as error:
        refuse(error)
    if structlog := sys.modules.get("structlog"):  # A plugin logs with it, and would write into the answer.
        structlog.configure(logger_factory=lambda *_: structlog.PrintLogger(sys.stderr))
    return settings


def show_warnings(settings: Settings) -> None:
    for warning in settings.warnings:
        typer.echo(f"moorage: warning: {printable(warning)}", err=True)


def kubeconfig_of(flag: Path | None, settings: Settings) -> Path | None:
    configured = settings.client_connection.kubeconfig
    return flag or (Path(configured) if configured else None)


def as_json(answer: object) -> str:
    """Unlike msgspec, json escapes all that is not ASCII, so it can write any name that a file gave."""
    return json.dumps(msgspec.to_builtins(answer))


def write_page(path: Path, page: str) -> None:
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        refuse(ValueError(f"--html: cannot write {path}: {error.strerror}"))


def refuse(error: Exception) -> NoReturn:
    # A plugin's faults come one to a line. Any other line break is from a user's text.
    lines = str(error).split("\n") if isinstance(error, ConfigError) else [str(error)]
    typer.echo(f"moorage: {paragraphs([lines])}", err=True)
    raise typer.Exit(2)
