"""`moorage replay`."""

from pathlib import Path
from typing import Annotated

import typer

from moorage.cli.options import (
    Files,
    Format,
    Html,
    Output,
    Plugins,
    Poll,
    as_json,
    refuse,
    settings_of,
    show_warnings,
    write_page,
)
from moorage.cli.progress import progress_line


def replay(
    trace: Annotated[
        Path,
        typer.Argument(
            metavar="TRACE.csv",
            help="Columns: submit, duration, and optionally pods, cpu, memory, gpu, team, priority, limit.",
        ),
    ],
    files: Files = None,
    config: Annotated[
        list[Path] | None,
        typer.Option("--config", metavar="FILE", help="A KubeSchedulerConfiguration. Repeat it to compare."),
    ] = None,
    plugin: Plugins = None,
    poll: Poll = True,
    html: Html = None,
    output: Output = Format.TEXT,
) -> None:
    """Play a trace of jobs on the nodes of -f, and show how long they wait. Exits 2 on bad input."""
    if not files:
        refuse(ValueError("no nodes to play it on: give -f FILE, -f DIR or -f -"))
    configs = {str(path): settings_of(path, plugin) for path in config or ()}
    configs = configs or {"default": settings_of(None, plugin)}
    for settings in configs.values():
        show_warnings(settings)

    from moorage.framework.config import ConfigError
    from moorage.whatif.inputs.manifest import InputError
    from moorage.whatif.inputs.reading import Sources
    from moorage.whatif.replay.replay import replay
    from moorage.whatif.replay.showing import as_page, as_text
    from moorage.whatif.replay.trace import read_trace

    try:
        with progress_line("Reading the trace") as progress:
            played = replay(read_trace(trace), Sources(files), configs, progress, poll=poll)
    except (ConfigError, InputError) as error:
        refuse(error)
    runs = [each.run for each in played]
    typer.echo(as_json({"runs": runs}) if output is Format.JSON else as_text(runs))
    if html:
        write_page(html, as_page(played))
