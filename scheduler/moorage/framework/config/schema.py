"""The shape of a KubeSchedulerConfiguration file, with the defaults and ranges of its fields."""

from typing import Annotated, Any

from msgspec import Meta, field

from moorage.model.meta import Fields

API_VERSION = "kubescheduler.config.k8s.io/v1"
KIND = "KubeSchedulerConfiguration"

Percentage = Annotated[int, Meta(ge=0, le=100)]
Seconds = Annotated[int, Meta(ge=1, le=2**63 - 1)]


class PluginEntry(Fields):
    name: str = ""
    weight: Annotated[int, Meta(ge=0, lt=2**31)] = 0


class PluginSet(Fields):
    enabled: tuple[PluginEntry, ...] = ()
    disabled: tuple[PluginEntry, ...] = ()


class PluginConfig(Fields):
    name: str = ""
    args: Any = None


class ProfileSpec(Fields):
    scheduler_name: str | None = None
    percentage_of_nodes_to_score: Percentage | None = None
    plugins: dict[str, Any] = {}  # A PluginSet for each extension point.
    plugin_config: tuple[PluginConfig, ...] = ()


class ClientConnectionSpec(Fields):
    kubeconfig: str = ""
    qps: float = 0
    burst: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    # These mean nothing here.
    accept_content_types: str = ""
    content_type: str = ""


class LeaderElectionSpec(Fields):
    """As in kube-scheduler, an empty name or a zero duration asks for the default."""

    leader_elect: bool = True
    lease_duration: str = "0"
    renew_deadline: str = "0"
    retry_period: str = "0"
    resource_lock: str = ""
    resource_name: str = ""
    resource_namespace: str = ""


class ExtenderTls(Fields):
    insecure: bool = False
    server_name: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_file: str = ""
    cert_data: str = ""
    key_data: str = ""
    ca_data: str = ""


class ManagedResource(Fields):
    name: str = ""
    ignored_by_scheduler: bool = False


class ExtenderSpec(Fields):
    url_prefix: str = ""
    filter_verb: str = ""
    prioritize_verb: str = ""
    preempt_verb: str = ""
    bind_verb: str = ""
    weight: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] = 0
    enable_https: bool = field(default=False, name="enableHTTPS")
    tls_config: ExtenderTls | None = None
    http_timeout: str = "0"
    node_cache_capable: bool = False
    managed_resources: tuple[ManagedResource, ...] = ()
    ignorable: bool = False


class Configuration(Fields):
    api_version: str = API_VERSION
    kind: str = KIND
    profiles: tuple[ProfileSpec, ...] = ()
    percentage_of_nodes_to_score: Percentage | None = None
    pod_initial_backoff_seconds: Seconds = 1
    pod_max_backoff_seconds: Seconds = 10
    client_connection: ClientConnectionSpec = ClientConnectionSpec()
    leader_election: LeaderElectionSpec = LeaderElectionSpec()
    extenders: tuple[ExtenderSpec, ...] = ()
    # These mean nothing here.
    parallelism: Annotated[int, Meta(ge=1, lt=2**31)] = 16
    enable_profiling: bool = True
    enable_contention_profiling: bool = True
    delay_cache_until_active: bool = False
