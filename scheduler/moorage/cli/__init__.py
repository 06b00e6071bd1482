"""The `moorage` command. Each subcommand has a module, which imports what is heavy only when it runs."""

import typer

from moorage.cli.explain import explain
from moorage.cli.plugins import plugins
from moorage.cli.run import run
from moorage.cli.simulate import simulate

# Typer's own tracebacks can show local variables, and with them credentials.
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(run)
app.command()(explain)
app.command()(simulate)
app.command()(plugins)


@app.callback()
def _moorage() -> None:
    """A Kubernetes scheduler whose placement rules are short Python classes."""


def main() -> None:
    app(prog_name="moorage")
