"""`moorage simulate`."""

import json
from pathlib import Path
from time import time
from typing import Annotated

import typer

from moorage.cli.options import (
    Config,
    Format,
    Kubeconfig,
    Output,
    Plugins,
    Poll,
    kubeconfig_of,
    refuse,
    settings_of,
    show_warnings,
)
from moorage.cli.progress import progress_line


def simulate(
    files: Annotated[
        list[Path] | None,
        typer.Option("--filename", "-f", metavar="FILE|DIR|-", help="Manifests or dumps. May be repeated."),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Start from the current cluster, with the files on top.")
    ] = False,
    lose: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SELECTOR", help="Remove the nodes with these labels, and place their pods again."
        ),
    ] = None,
    headroom: Annotated[
        list[str] | None, typer.Option(metavar="KIND/NAME", help="Say how many more replicas of it fit.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the result as a page.")
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="For objects that name none. With --live, the context's."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    plugin: Plugins = None,
    poll: Poll = True,
    output: Output = Format.TEXT,
) -> None:
    """Say where pods would land. Exits 0 if all are placed, 1 if some are not, and 2 on bad input."""
    if not (files or live):
        refuse(ValueError("nothing to simulate: give -f FILE, -f DIR, -f - or --live"))
    selector = _once("--lose", lose, 'name several values as in "zone in (a,b)"')
    growing = _once("--headroom", headroom, "ask of one workload at a time")
    settings = settings_of(config, plugin)
    show_warnings(settings)

    import msgspec

    from moorage.framework.config import ConfigError
    from moorage.whatif.manifest import InputError
    from moorage.whatif.outcome_text import as_text
    from moorage.whatif.page import as_page
    from moorage.whatif.simulation import Question, Simulation

    kubeconfig = kubeconfig_of(kubeconfig, settings)
    try:
        if live:
            from moorage.whatif.live import as_installed, context_namespace

            namespace = namespace or context_namespace(kubeconfig)
            with progress_line("Reading the cluster"):
                settings = settings if config else as_installed(settings, kubeconfig)
        question = Question(
            files or (), live, kubeconfig, namespace or "default", selector, growing, survey=html is not None
        )
        with progress_line("Starting") as progress:
            outcome, overview = Simulation(settings, time(), progress, poll=poll).answer(question)
    except (ConfigError, InputError) as error:
        refuse(error)
    # Unlike msgspec, json escapes all that is not ASCII, so it can write any name that a file gave.
    typer.echo(json.dumps(msgspec.to_builtins(outcome)) if output is Format.JSON else as_text(outcome))
    if html and overview:
        try:
            html.write_text(as_page(outcome, overview), encoding="utf-8")
        except OSError as error:
            refuse(ValueError(f"--html: cannot write {html}: {error.strerror}"))
    raise typer.Exit(1 if outcome.pending else 0)


def _once(flag: str, values: list[str] | None, advice: str) -> str | None:
    """To let the last one win would answer another question than the one that was asked."""
    if values and len(values) > 1:
        refuse(ValueError(f"{flag} may be given only once; {advice}"))
    return values[0] if values else None
