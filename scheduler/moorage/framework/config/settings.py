"""The outcome of loading a configuration: checked, with every default filled in. Times are in seconds."""

from dataclasses import dataclass
from typing import Any

from moorage.framework.config.extenders import Extender
from moorage.framework.plugin import Plugin


@dataclass(frozen=True)
class PluginSettings:
    cls: type[Plugin]
    arguments: dict[str, Any]  # All of them, by attribute name.
    weight: int


@dataclass(frozen=True)
class ProfileSettings:
    name: str
    percentage_of_nodes_to_score: int | None  # None if unset; 0 asks for kube-scheduler's formula.
    plugins: dict[str, PluginSettings]  # Each plugin that is enabled anywhere.
    points: dict[str, list[str]]  # For each extension point, the plugins that have a hook there, in order.


@dataclass(frozen=True)
class ClientConnection:
    kubeconfig: str
    qps: float  # 0 for no limit.
    burst: int


@dataclass(frozen=True)
class LeaderElection:
    leader_elect: bool
    lease_duration: float
    renew_deadline: float
    retry_period: float
    resource_lock: str
    resource_name: str
    resource_namespace: str


@dataclass(frozen=True)
class Settings:
    source: str  # What messages call the configuration.
    profiles: list[ProfileSettings]
    initial_backoff: float
    max_backoff: float
    client_connection: ClientConnection
    leader_election: LeaderElection
    extenders: list[Extender]
    extender_concurrency: int  # How many pods each extender may be deciding about at once.
    ignored_resources: tuple[str, ...]  # Those that the extenders account for themselves.
    feature_gates: dict[str, bool]
    installed: dict[str, type[Plugin]]
    warnings: list[str]
