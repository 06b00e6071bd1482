"""The `moorage` command. Each subcommand has a module, which imports what is heavy only when it runs."""

import gc
from importlib.metadata import version
from typing import Annotated

import typer

from moorage.cli.added import WithAddedCommands
from moorage.cli.audit import audit
from moorage.cli.certificate import certificate
from moorage.cli.explain import explain
from moorage.cli.plugins import plugins
from moorage.cli.replay import replay
from moorage.cli.run import run
from moorage.cli.simulate import simulate

# Typer's own tracebacks can show local variables, and with them credentials.
app = typer.Typer(
    cls=WithAddedCommands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
app.command()(run)
app.command()(audit)
app.command()(explain)
app.command()(simulate)
app.command()(replay)
app.command()(plugins)
app.command()(certificate)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"moorage {version('moorage')}")
        raise typer.Exit


@app.callback()
def _moorage(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A Kubernetes scheduler whose placement rules are short Python classes."""


def main() -> None:
    # Nearly all that a command imports or reads lives until it ends. The daemon sets thresholds of its own.
    gc.set_threshold(2_000_000)
    try:
        app(prog_name="moorage")
    finally:
        gc.freeze()  # Taking a large cluster apart would take a second.
