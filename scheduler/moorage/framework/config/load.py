"""Puts the file, the flags and the plugins together."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from moorage.framework.config.defaults import SCHEDULER_NAME
from moorage.framework.config.errors import ConfigError, FieldError
from moorage.framework.config.extenders import ignored_resources, resolve_extenders
from moorage.framework.config.feature_gates import parse_feature_gates
from moorage.framework.config.file import read_configuration
from moorage.framework.config.leader_election import resolve_leader_election
from moorage.framework.config.profiles import ProfileResolver
from moorage.framework.config.registry import Registry
from moorage.framework.config.settings import ClientConnection, ProfileSettings, Settings
from moorage.framework.documents import DocumentError
from moorage.framework.plugin import Plugin


def load_settings(
    config: Path | Mapping[str, Any] | None = None,
    *,
    plugin_files: Sequence[Path] = (),
    plugins: Sequence[type[Plugin]] = (),
    scheduler_name: str | None = None,
    feature_gates: str = "",
    leader_elect: bool | None = None,
    extender_concurrency: int = 1,
    lease_name: str = "",
) -> Settings:
    """Raises ConfigError for any fault. A mapping stands for a file, and needs no apiVersion or kind."""
    if scheduler_name == "":
        raise ConfigError("--scheduler-name: the name is empty")
    source = str(config) if isinstance(config, Path) else "configuration"
    gates = parse_feature_gates(feature_gates)
    gated_off = {name for name, on in gates.items() if not on}
    registry = Registry(plugin_files, plugins)
    warnings: list[str] = []
    try:
        file = read_configuration({} if config is None else config, warnings)
        profiles = ProfileResolver(registry, gated_off, warnings).resolve(file, scheduler_name)
        # Daemons that serve different names must not wait for each other's Lease.
        names = [profile.name for profile in profiles]
        lease_name = lease_name or (SCHEDULER_NAME if SCHEDULER_NAME in names else min(names))
        election = resolve_leader_election(file.leader_election, leader_elect, lease_name)
        extenders = resolve_extenders(file.extenders)
    except (DocumentError, FieldError) as error:
        raise ConfigError(f"{source}: {error}") from None
    client = file.client_connection
    return Settings(
        source=source,
        profiles=profiles,
        initial_backoff=float(file.pod_initial_backoff_seconds),
        max_backoff=float(file.pod_max_backoff_seconds),
        # As in client-go, a negative rate also means no limit.
        client_connection=ClientConnection(client.kubeconfig, max(0.0, client.qps), client.burst or 100),
        leader_election=election,
        extenders=extenders,
        extender_concurrency=extender_concurrency,
        ignored_resources=ignored_resources(extenders),
        feature_gates=gates,
        installed=registry.installed,
        warnings=[f"{source}: {warning}" for warning in warnings] + _unused_plugins(registry, profiles),
    )


def _unused_plugins(registry: Registry, profiles: list[ProfileSettings]) -> list[str]:
    enabled = {name for profile in profiles for name in profile.plugins}
    disabled = [name for name in registry.extra if name not in enabled]
    return [
        *registry.broken.values(),
        *(f"the plugin {name} is disabled in every profile" for name in disabled),
    ]
