"""What the API server fills in on a new pod, as far as it bears on scheduling."""

from collections.abc import Mapping

from msgspec.structs import replace

from moorage.model.node import Taint
from moorage.model.pod import Pod
from moorage.model.pod_spec import (
    Container,
    PodAffinityTerm,
    PodAffinityTerms,
    PodSpec,
    PodStatus,
    Port,
    Resources,
    Toleration,
)
from moorage.model.quantity import parse_all
from moorage.model.requests import effective_requests
from moorage.model.selectors import Requirement
from moorage.whatif.inputs.inventory import Inventory
from moorage.whatif.inputs.manifest import Manifest
from moorage.whatif.standins.objects import (
    Amounts,
    AskedContainer,
    AskedPod,
    KeyedAffinity,
    KeyedTerm,
    KeyedTerms,
    LimitRange,
    RuntimeClass,
    StandInPriorityClass,
)

SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_TOLERATED_FOR_A_WHILE = [
    (Taint(key=key, effect="NoExecute"), Toleration(key=key, operator="Exists", effect="NoExecute"))
    for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
]
_GIVE_IT = "add it to the files, or use --live"


class Admission:
    def __init__(self, inventory: Inventory) -> None:
        self._priorities = {
            name: StandInPriorityClass(value=value) for name, value in SYSTEM_PRIORITIES.items()
        }
        self._runtimes: dict[str, RuntimeClass] = {}
        self._defaults: dict[str, Resources] = {}  # By namespace.
        self._tolerates_resources: bool | None = (
            None  # Whether ExtendedResourceToleration is on, once a pod shows it.
        )
        for manifest in inventory.of(StandInPriorityClass.kind):
            self._priorities[manifest.name] = manifest.decode(StandInPriorityClass)
        defaults = [(each.value, name) for name, each in self._priorities.items() if each.global_default]
        self._default_priority = min(defaults)[1] if defaults else ""
        for manifest in inventory.of(RuntimeClass.kind):
            manifest.check_amounts()
            self._runtimes[manifest.name] = manifest.decode(RuntimeClass)
        for manifest in inventory.of(LimitRange.kind):
            manifest.check_amounts()
            for limit in manifest.decode(LimitRange).spec.limits:
                if limit.type == "Container":
                    given = limit.min | limit.max | limit.default | limit.default_request
                    earlier = self._defaults.get(manifest.namespace, Resources())
                    self._defaults[manifest.namespace] = Resources(
                        requests=given | earlier.requests, limits=limit.max | limit.default | earlier.limits
                    )

    def learn_from(self, stored: Pod) -> None:
        """A dump of pods shows the values of their classes, even if it leaves the classes out."""
        spec = stored.spec
        if spec.priority_class_name and spec.priority_class_name not in self._priorities:
            known = StandInPriorityClass(value=spec.priority, preemption_policy=spec.preemption_policy)
            self._priorities[spec.priority_class_name] = known
        if self._tolerates_resources is not False and (added := _resource_tolerations(stored)):
            self._tolerates_resources = set(added) <= set(spec.tolerations)

    def admit(self, pod: Pod, manifest: Manifest) -> Pod:
        """Raises ValueError for a quantity that cannot be read."""
        asked = manifest.decode(AskedPod).spec
        spec, defaults = pod.spec, self._defaults.get(pod.namespace, Resources())
        if not spec.containers:
            raise manifest.error("spec.containers", "is missing")
        spec = replace(
            spec,
            containers=_all_filled(spec.containers, asked.containers, spec.host_network, defaults),
            init_containers=_all_filled(
                spec.init_containers, asked.init_containers, spec.host_network, defaults
            ),
            tolerations=spec.tolerations
            + tuple(each for taint, each in _TOLERATED_FOR_A_WHILE if not pod.tolerates(taint)),
        )
        spec = _with_pod_requests(spec)
        if self._tolerates_resources:
            spec = replace(
                spec, tolerations=spec.tolerations + _resource_tolerations(replace(pod, spec=spec))
            )
        if asked.priority is None:
            spec = self._with_priority(spec, manifest)
        if asked.runtime_class_name:
            spec = self._with_runtime(spec, asked.runtime_class_name, manifest)
        return replace(pod, spec=_with_label_keys(spec, asked.affinity, pod.labels))

    def _with_priority(self, spec: PodSpec, manifest: Manifest) -> PodSpec:
        name = spec.priority_class_name or self._default_priority
        if not name:
            return spec
        if name not in self._priorities:
            raise manifest.error("spec.priorityClassName", f"there is no PriorityClass {name}; {_GIVE_IT}")
        found = self._priorities[name]
        policy = "Never" if spec.preemption_policy == "Never" else found.preemption_policy
        return replace(spec, priority_class_name=name, priority=found.value, preemption_policy=policy)

    def _with_runtime(self, spec: PodSpec, name: str, manifest: Manifest) -> PodSpec:
        if name not in self._runtimes:
            raise manifest.error("spec.runtimeClassName", f"there is no RuntimeClass {name}; {_GIVE_IT}")
        runtime = self._runtimes[name]
        for key, value in runtime.scheduling.node_selector.items():
            if spec.node_selector.get(key, value) != value:
                raise manifest.error(f"spec.nodeSelector.{key}", f"conflicts with RuntimeClass {name}")
        return replace(
            spec,
            overhead=spec.overhead or runtime.overhead.pod_fixed,
            node_selector=spec.node_selector | runtime.scheduling.node_selector,
            tolerations=spec.tolerations + runtime.scheduling.tolerations,
        )


def _resource_tolerations(pod: Pod) -> tuple[Toleration, ...]:
    """One for each extended resource that it requests, as ExtendedResourceToleration adds them."""
    names = (
        name for each in pod.spec.containers + pod.spec.init_containers for name in each.resources.requests
    )
    extended = sorted({name for name in names if "/" in name and "kubernetes.io/" not in name})
    return tuple(Toleration(key=name, operator="Exists", effect="NoSchedule") for name in extended)


def _filled(container: Container, host_ports: tuple[Port, ...] | None, defaults: Resources) -> Container:
    resources = container.resources
    if resources.limits or defaults.requests:
        parse_all(resources.limits)
        requests = defaults.requests | resources.limits | resources.requests
        container = replace(
            container, resources=Resources(requests=requests, limits=defaults.limits | resources.limits)
        )
    return container if host_ports is None else replace(container, ports=host_ports)


def _all_filled(
    containers: tuple[Container, ...],
    asked: tuple[AskedContainer, ...],
    host_network: bool,
    defaults: Resources,
) -> tuple[Container, ...]:
    return tuple(
        _filled(container, _host_ports(container, wish) if host_network else None, defaults)
        for container, wish in zip(containers, asked, strict=True)
    )


def _host_ports(container: Container, asked: AskedContainer) -> tuple[Port, ...]:
    """On the host's network, every port is a host port."""
    pairs = zip(container.ports, asked.ports, strict=True)
    return tuple(replace(port, host_port=port.host_port or wish.container_port) for port, wish in pairs)


def _with_pod_requests(spec: PodSpec) -> PodSpec:
    """A pod with limits of its own requests what its containers do, or else those limits."""
    if spec.resources is None or not spec.resources.limits:
        return spec
    total = effective_requests(replace(spec, resources=None, overhead={}), PodStatus(), {})
    named = {name for each in spec.containers + spec.init_containers for name in each.resources.requests}
    shared: Amounts = {
        name: f"{total.get(name, 0)}{unit}" for name, unit in (("cpu", "m"), ("memory", "")) if name in named
    }
    requests = spec.resources.limits | shared | spec.resources.requests
    return replace(spec, resources=replace(spec.resources, requests=requests))


def _with_label_keys(spec: PodSpec, keyed: KeyedAffinity, labels: Mapping[str, str]) -> PodSpec:
    if keyed == KeyedAffinity():
        return spec
    affinity = replace(
        spec.affinity,
        pod_affinity=_narrowed_terms(spec.affinity.pod_affinity, keyed.pod_affinity, labels),
        pod_anti_affinity=_narrowed_terms(spec.affinity.pod_anti_affinity, keyed.pod_anti_affinity, labels),
    )
    return replace(spec, affinity=affinity)


def _narrowed_terms(
    terms: PodAffinityTerms, keyed: KeyedTerms, labels: Mapping[str, str]
) -> PodAffinityTerms:
    required = zip(terms.required, keyed.required_during_scheduling_ignored_during_execution, strict=True)
    preferred = zip(terms.preferred, keyed.preferred_during_scheduling_ignored_during_execution, strict=True)
    return PodAffinityTerms(
        required=tuple(_narrowed(term, keys, labels) for term, keys in required),
        preferred=tuple(
            replace(each, pod_affinity_term=_narrowed(each.pod_affinity_term, keys.pod_affinity_term, labels))
            for each, keys in preferred
        ),
    )


def _narrowed(term: PodAffinityTerm, keyed: KeyedTerm, labels: Mapping[str, str]) -> PodAffinityTerm:
    if term.label_selector is None:
        return term
    more = tuple(
        Requirement(key=key, operator=operator, values=(labels[key],))
        for operator, keys in (("In", keyed.match_label_keys), ("NotIn", keyed.mismatch_label_keys))
        for key in keys
        if key in labels
    )
    expressions = term.label_selector.match_expressions + more
    return replace(term, label_selector=replace(term.label_selector, match_expressions=expressions))
