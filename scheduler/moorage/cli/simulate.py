"""`moorage simulate`."""

from time import time
from typing import Annotated

import typer

from moorage.cli.options import (
    Config,
    Files,
    Format,
    Html,
    Kubeconfig,
    Output,
    Plugins,
    Poll,
    as_json,
    kubeconfig_of,
    refuse,
    settings_of,
    show_warnings,
    write_page,
)
from moorage.cli.progress import progress_line


def simulate(
    files: Files = None,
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
    drain: Annotated[
        list[str] | None,
        typer.Option(metavar="SELECTOR", help="Drain the nodes with these labels, as kubectl would."),
    ] = None,
    lose_each: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="Try the loss of each of this label's domains in turn."),
    ] = None,
    add_nodes: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE", help="Find the fewest copies of it with which all is placed."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="Accept that this kind's pods are not simulated.")
    ] = None,
    ignore_pending: Annotated[
        bool, typer.Option("--ignore-pending", help="Accept pods that were Pending before the change.")
    ] = False,
    html: Html = None,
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
    """Say what a change would do. Exits 0 if it is safe, 1 if it is not, and 2 on bad input."""
    if not (files or live):
        refuse(ValueError("nothing to simulate: give -f FILE, -f DIR, -f - or --live"))
    several = 'name several values as in "zone in (a,b)"'
    scenarios = (
        _once("--drain", drain, several),
        _once("--lose", lose, several),
        _once("--lose-each", lose_each, "ask of one label at a time"),
        _once("--add-nodes", add_nodes, "ask of one node at a time"),
        _once("--headroom", headroom, "ask of one workload at a time"),
    )
    settings = settings_of(config, plugin)
    show_warnings(settings)

    from moorage.framework.config import ConfigError
    from moorage.whatif.inputs.live import as_installed, context_namespace
    from moorage.whatif.inputs.manifest import InputError
    from moorage.whatif.inputs.reading import Sources
    from moorage.whatif.outcome_text import as_text
    from moorage.whatif.page import as_page
    from moorage.whatif.simulation import Question, Simulation

    kubeconfig = kubeconfig_of(kubeconfig, settings)
    try:
        with progress_line("Reading the cluster" if live else "Starting") as progress:
            if live:
                namespace = namespace or context_namespace(kubeconfig)
                settings = settings if config else as_installed(settings, kubeconfig)
            sources = Sources(files or (), live, kubeconfig, namespace or "default")
            question = Question(sources, *scenarios, ignore or (), ignore_pending, survey=html is not None)
            outcome, overview = Simulation(settings, question, time(), progress, poll=poll).answer()
    except (ConfigError, InputError) as error:
        refuse(error)
    typer.echo(as_json(outcome) if output is Format.JSON else as_text(outcome))
    if html and overview:
        write_page(html, as_page(outcome, overview))
    raise typer.Exit(0 if outcome.safe else 1)


def _once(flag: str, values: list[str] | None, advice: str) -> str | None:
    """To let the last one win would answer another question than the one that was asked."""
    if values and len(values) > 1:
        refuse(ValueError(f"{flag} may be given only once; {advice}"))
    return values[0] if values else None
