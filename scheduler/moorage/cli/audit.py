"""`moorage audit`."""

from enum import StrEnum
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


class FailOn(StrEnum):
    CRITICAL = "critical"
    WARNING = "warning"
    NEVER = "never"


def audit(
    files: Files = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Report only this one. By default, all.")
    ] = None,
    fail_on: Annotated[
        FailOn, typer.Option(help="The least severity that makes it exit 1.")
    ] = FailOn.CRITICAL,
    html: Html = None,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    plugin: Plugins = None,
    poll: Poll = True,
    output: Output = Format.TEXT,
) -> None:
    """Say what the loss of a node or a zone would do today, and which moves mend that. Nothing is written."""
    settings = settings_of(config, plugin)
    show_warnings(settings)

    from moorage.framework.config import ConfigError
    from moorage.whatif.audit import audit as auditing
    from moorage.whatif.audit.showing import as_page, as_text
    from moorage.whatif.inputs.live import as_installed
    from moorage.whatif.inputs.manifest import InputError
    from moorage.whatif.inputs.reading import Sources

    sources = Sources(files or (), not files, kubeconfig_of(kubeconfig, settings))
    try:
        with progress_line("Reading the cluster") as progress:
            settings = settings if config or files else as_installed(settings, sources.kubeconfig)
            report = auditing.audit(settings, sources, namespace or "", time(), progress, poll=poll)
    except (ConfigError, InputError) as error:
        refuse(error)
    typer.echo(as_json(report) if output is Format.JSON else as_text(report))
    if html:
        write_page(html, as_page(report))
    failing = {FailOn.CRITICAL: ["critical"], FailOn.WARNING: ["critical", "warning"]}.get(fail_on, [])
    raise typer.Exit(int(any(each.severity in failing for each in report.findings)))
