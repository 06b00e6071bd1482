"""`moorage run`."""

import sys
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from moorage.cli.options import Config, Kubeconfig, Plugins, kubeconfig_of, refuse
from moorage.daemon.address import Address, ListenError, Listening


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def run(
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    scheduler_name: Annotated[
        str | None, typer.Option(metavar="NAME", help="The schedulerName to serve. By default, moorage.")
    ] = None,
    plugin: Plugins = None,
    leader_elect: Annotated[
        bool | None,
        typer.Option(
            "--leader-elect/--no-leader-elect", help="Schedule only while holding the Lease. On by default."
        ),
    ] = None,
    default_lease_name: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The Lease, unless the configuration names one. By default, the scheduler's name.",
        ),
    ] = "",
    feature_gates: Annotated[
        str, typer.Option(metavar="A=true,B=false", help="Turn features on or off.")
    ] = "",
    extender_concurrency: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many pods each extender may be asked about at once.")
    ] = 1,
    listen: Annotated[
        str,
        typer.Option(metavar="HOST:PORT", help="Where to serve metrics and health. Port 0 picks a free one."),
    ] = "127.0.0.1:10251",
    webhook_listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Where to serve the webhook that vets other schedulers' bindings."
        ),
    ] = None,
    webhook_cert_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder of the webhook's tls.crt and tls.key.")
    ] = None,
    log_level: Annotated[
        LogLevel, typer.Option(case_sensitive=False, help="The least that is logged, for plugins too.")
    ] = LogLevel.INFO,
) -> None:
    """Schedule a cluster's pods until stopped."""
    from moorage.framework.config import ConfigError, load_settings

    _load_structlog_without_rich()
    listening = Listening(_address("--listen", listen))
    if webhook_listen is not None:
        if webhook_cert_dir is None:
            refuse(ValueError("--webhook-listen needs --webhook-cert-dir, the folder of tls.crt and tls.key"))
        listening = Listening(
            listening.routes, (_address("--webhook-listen", webhook_listen), webhook_cert_dir)
        )
    try:
        settings = load_settings(
            config,
            plugin_files=plugin or (),
            scheduler_name=scheduler_name,
            feature_gates=feature_gates,
            leader_elect=leader_elect,
            extender_concurrency=extender_concurrency,
            lease_name=default_lease_name,
        )
    except ConfigError as error:
        refuse(error)
    kubeconfig = kubeconfig_of(kubeconfig, settings)

    from moorage.daemon import lifecycle
    from moorage.kube.kubeconfig import CredentialsError
    from moorage.kube.timing import Timeouts

    try:
        code = lifecycle.run(settings, kubeconfig, listening, Timeouts(), log_level)
    except (ConfigError, CredentialsError, ListenError) as error:
        refuse(error)
    raise typer.Exit(code)


def _load_structlog_without_rich() -> None:
    """If it finds rich it loads it, which takes a tenth of the start, for tracebacks that our log never uses."""
    if "rich" in sys.modules:
        return
    sys.modules["rich"] = None  # type: ignore[assignment]  # Python's way to make an import fail.
    try:
        import_module("structlog")
    finally:
        del sys.modules["rich"]


def _address(flag: str, text: str) -> Address:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        refuse(ValueError(f"{flag}: expected HOST:PORT, such as 127.0.0.1:10251, not {text!r}"))
    return Address(host.strip("[]"), int(port))
