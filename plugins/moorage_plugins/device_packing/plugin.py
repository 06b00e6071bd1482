"""Ranks nodes, and their devices, by how much GPU a pod would leave unusable there."""

from collections.abc import Iterable, Sequence
from heapq import nlargest
from typing import Any

import numpy as np

from moorage import Node, Nodes, Plugin, Pod, Scores, Watch
from moorage_plugins.device_packing.choices import choices_among, joined, of_whole_gpus, one_for_each
from moorage_plugins.device_packing.devices import GpuClaims, GpuDevices
from moorage_plugins.device_packing.shapes import MEMORY, WHOLE, Amounts, History, Shape
from moorage_plugins.device_packing.shortlist import shortlist
from moorage_plugins.device_packing.waste import PACKING, Choices, Lots, Stock, added_waste, work
from moorage_plugins.dynamic_resources.claims import has_claims
from moorage_plugins.dynamic_resources.pools import Device

_MOST_GPUS = 1_000_000  # On one node. It keeps the sums exact.


class DevicePacking(Plugin):
    """Prefers the node and the device that leave the least GPU unusable for pods like the recent ones."""

    resources: list[str] = ["nvidia.com/gpu", "amd.com/gpu"]
    drivers: list[str] = ["gpu.*"]

    def __init__(self) -> None:
        for name in self.resources:
            if "/" not in name:
                raise ValueError(f'resources: "{name}" is not an extended resource, such as nvidia.com/gpu')
        self._resources = list(dict.fromkeys(self.resources))
        self._history, self._has_started = History(), False
        self._claims = GpuClaims(self.cluster, self.scheduler.profile, self.drivers)
        self._claims.inventory.rank_devices[self.scheduler.profile] = self._rank_devices

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._pod_changed)

    def start(self) -> None:
        """Only now are the running pods' claims known."""
        pods = (pod for pod in self.cluster.pods.values() if has_claims(pod) or self._whole_gpus(pod))
        for pod in reversed(nlargest(2 * MEMORY, pods, key=_creation)):
            self._learn(pod)
        self._has_started = True

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """A waiting pod teaches nothing, or requests that no node can meet would skew the mix."""
        if self._has_started and new and new.node_name and not (new.finished or (old and old.node_name)):
            self._learn(new)

    def _learn(self, pod: Pod) -> None:
        shares, whole = self._claims.shares_of(pod), self._whole_gpus(pod)
        if shares or whole:
            shape = Shape(*_cpu_and_memory(pod), len(shares) or whole, max(shares, default=WHOLE))
            self._history.note(shape)

    def prefer_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Scores]:
        if len(nodes) == 1:
            return
        if self.cluster.is_running_short:  # As late in a large gang, which must not fail for a preference.
            yield nodes.free("cpu")
            return
        devices = GpuDevices(self._claims, nodes)
        stock = self._stock(nodes, devices)
        if not len(stock.gpus.owner):
            return
        least = np.full(len(nodes), np.inf)  # It stays so where only a later entry of `firstAvailable` fits.
        for choices in self._choices(pod, nodes, devices):
            np.minimum.at(least, choices.node, self._added_waste(stock, choices, *_cpu_and_memory(pod)))
        yield least
        yield stock.idle

    def describe_ranks(self, pod: Pod, node: Node, ranks: Sequence[float]) -> Iterable[str]:
        if len(ranks) == 1:
            yield f"{ranks[0] / 1000:g} CPUs free"
            return
        waste, idle = (each / WHOLE for each in ranks)
        yield f"{waste + 0:+g} GPUs unusable" if np.isfinite(waste) else "not weighed"
        yield f"{idle:g} GPUs idle"

    def describe_choice(self, pod: Pod, node: Node, deciding: Sequence[int]) -> str | None:
        if not deciding or self.cluster.is_running_short:
            return None
        return "it leaves the least GPU unusable" if 0 in deciding else "it had the least idle GPU"

    def _rank_devices(self, pod: Pod, node: Node, devices: Sequence[Device]) -> Sequence[float]:
        """Among equals the fullest comes first."""
        if self.cluster.is_running_short:
            return [0] * len(devices)
        nodes = self.cluster.only(node.name)
        gpus, ranks = GpuDevices(self._claims, nodes), dict[Device, float]()
        if candidates := gpus.candidates(self._claims.requests_of(pod)):
            uncounted = (0, 0) if pod.key in self.cluster.pods else _cpu_and_memory(pod)
            waste = self._added_waste(self._stock(nodes, gpus), one_for_each(candidates), *uncounted)
            found = map(gpus.device, candidates.position.tolist())
            ranks.update(zip(found, (waste + candidates.idle / (2 * WHOLE)).tolist(), strict=True))
        return [ranks.get(each, np.inf) for each in devices]

    def _added_waste(self, stock: Stock, choices: Choices, cpu: float, memory: float) -> Amounts:
        self.cluster.spend(100 + len(choices.node) // 15 + len(stock.gpus.owner) // 100, PACKING)
        mix, few = self._history.mix, shortlist(stock, choices)
        self.cluster.spend(work(mix, few.stock, few.choices), PACKING)
        return few.for_all(added_waste(mix, few.stock, few.choices, float(cpu), float(memory)))

    def _stock(self, nodes: Nodes, devices: GpuDevices) -> Stock:
        cpu, memory = (nodes.free(name).astype(np.float64) for name in ("cpu", "memory"))
        return Stock(cpu, memory, joined(self._whole_lots(nodes), devices.lots))

    def _whole_lots(self, nodes: Nodes) -> Lots:
        free = np.zeros(len(nodes), np.int64)
        for name in self._resources:
            free += nodes.free(name).clip(0, _MOST_GPUS)
        (owner,) = free.nonzero()
        return Lots(owner, np.full(len(owner), WHOLE), free[owner])

    def _choices(self, pod: Pod, nodes: Nodes, devices: GpuDevices) -> Iterable[Choices]:
        """A device class may serve on some nodes the resource that a device plugin serves on others."""
        whole = self._whole_gpus(pod)
        if (candidates := devices.candidates(self._claims.requests_of(pod))) is None:
            yield of_whole_gpus(whole, np.arange(len(nodes)))
            return
        yield choices_among(candidates)
        if whole:
            yield of_whole_gpus(whole, self._whole_lots(nodes).owner)

    def _whole_gpus(self, pod: Pod) -> int:
        return min(sum(pod.requests.get(name, 0) for name in self._resources), _MOST_GPUS)


def _cpu_and_memory(pod: Pod) -> tuple[int, int]:
    return pod.requests.get("cpu", 0), pod.requests.get("memory", 0)


def _creation(pod: Pod) -> float:
    created = pod.metadata.creation_timestamp
    return created.timestamp() if created else 0
