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
    target: Annotated[
        str | None,
        typer.Argument(metavar="[POD|KIND/NAME]", help="With none, all Pending pods are summed up."),
    ] = None,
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
    from moorage.whatif.explain.explanation import engine_of_cluster, explain_live
    from moorage.whatif.explain.explanation_text import as_text
    from moorage.whatif.explain.summary import summarise, summary_text
    from moorage.whatif.explain.targets import find_pod
    from moorage.whatif.inputs.live import as_installed, context_namespace
    from moorage.whatif.inputs.manifest import InputError

    kubeconfig = kubeconfig_of(kubeconfig, settings)
    try:
        with progress_line("Reading the cluster"):
            namespace = namespace or context_namespace(kubeconfig)
            settings = settings if config else as_installed(settings, kubeconfig)
            engine, notes = engine_of_cluster(settings, kubeconfig, time(), poll=poll)
            if target is None:
                summary = summarise(engine, kubeconfig, namespace, notes)
                shown = msgspec.json.encode(summary) if output is Format.JSON else summary_text(summary)
            else:
                pod, which = find_pod(
                    engine, target.removeprefix("pod/"), namespace
                )  # As `kubectl get -o name` prints it.
                answer = explain_live(engine, kubeconfig, pod, which + notes)
                shown = msgspec.json.encode(answer) if output is Format.JSON else as_text(answer)
    except (ConfigError, InputError) as error:
        refuse(error)
    typer.echo(shown)
