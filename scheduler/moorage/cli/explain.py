"""`moorage explain`."""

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


def explain(
    pod: Annotated[str, typer.Argument(metavar="POD", help="Its name, or NAMESPACE/NAME.")],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="By default, that of the kubeconfig's context.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    plugin: Plugins = None,
    poll: Poll = True,
    output: Output = Format.TEXT,
) -> None:
    """Say why a pod is Pending, or why it is where it is. Nothing is written."""
    settings = settings_of(config, plugin)
    show_warnings(settings)

    import msgspec

    from moorage.framework.config import ConfigError
    from moorage.whatif.explanation import explain_live
    from moorage.whatif.explanation_text import as_text
    from moorage.whatif.live import as_installed, context_namespace
    from moorage.whatif.manifest import InputError

    name = pod.removeprefix("pod/")  # As `kubectl get -o name` prints it.
    kubeconfig = kubeconfig_of(kubeconfig, settings)
    try:
        key = name if "/" in name else f"{namespace or context_namespace(kubeconfig)}/{name}"
        with progress_line("Reading the cluster"):
            settings = settings if config else as_installed(settings, kubeconfig)
            answer = explain_live(settings, kubeconfig, key, time(), poll=poll)
    except (ConfigError, InputError) as error:
        refuse(error)
    typer.echo(msgspec.json.encode(answer) if output is Format.JSON else as_text(answer))
