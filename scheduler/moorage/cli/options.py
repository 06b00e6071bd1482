"""What the subcommands share: flags, and the way that bad input ends."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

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


def refuse(error: Exception) -> NoReturn:
    text = "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in str(error))
    typer.echo(f"moorage: {text}", err=True)
    raise typer.Exit(2)
