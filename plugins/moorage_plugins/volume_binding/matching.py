"""Where claims without a volume can all get one."""

from collections.abc import Iterable

import numpy as np

from moorage import Claim, Mask, Nodes
from moorage_plugins.support.storage.objects import CsiDriver, PersistentVolume, StorageClass
from moorage_plugins.volume_binding.pool import MATCHING, NOTHING, Numbers
from moorage_plugins.volume_binding.supply import Supply, VolumeDemand


class Match:
    """On each node, the claims take in rising size the smallest free volume that suits, or else a new one."""

    def __init__(self, supply: Supply, claims: Iterable[Claim], nodes: Nodes) -> None:
        self.no_volume = np.zeros(len(nodes), np.bool_)
        self.no_space = np.zeros(len(nodes), np.bool_)
        self._supply, self._nodes = supply, nodes
        self._picks: list[tuple[Claim, Numbers]] = []
        begun = []
        for claim in sorted(claims, key=lambda each: each.size):
            supply.cluster.spend(30 + len(nodes) // 200 + len(self._picks) // 8, MATCHING)
            if volume := supply.earmarked(claim):
                self.no_volume |= ~nodes.matching(volume.where)
            elif node := supply.selected_node(claim):
                here = nodes.named([node])
                self.no_volume |= ~here
                begun.append((claim, here))
            else:
                self._picks.append((claim, self._pick(claim)))
        for claim, wanted in (*begun, *((claim, picks == NOTHING) for claim, picks in self._picks)):
            self._provision(claim, wanted)

    def choices(self) -> list[tuple[Claim, PersistentVolume | None]]:
        """On the first node, the volume for each claim that is still open. None stands for a new one."""
        free, volumes = self._supply.free, self._supply.cluster.all(PersistentVolume)
        return [
            (claim, None if picks[0] == NOTHING else volumes[free[claim.class_name].name(picks[0])])
            for claim, picks in self._picks
        ]

    def _pick(self, claim: Claim) -> Numbers:
        pool = self._supply.free.get(claim.class_name)
        if pool is None:
            return np.full(len(self._nodes), NOTHING)
        taken = [picks for other, picks in self._picks if other.class_name == claim.class_name]
        demand = VolumeDemand.of(self._supply.cluster, claim)
        return pool.smallest(self._nodes, claim.size, demand, taken, test_work=demand.work)

    def _provision(self, claim: Claim, wanted: Mask) -> None:
        """Refuse the `wanted` nodes where no new volume can be made, unless an earlier claim has refused them."""
        wanted = wanted & ~(self.no_volume | self.no_space)
        cluster = self._supply.cluster
        storage_class = cluster.get(StorageClass, claim.class_name)
        allowed = np.zeros(len(wanted), np.bool_)
        for selector in storage_class.provisions_in if storage_class else ():
            allowed |= self._nodes.matching(selector)
        self.no_volume |= wanted & ~allowed
        driver = cluster.get(CsiDriver, storage_class.provisioner) if storage_class else None
        if driver and driver.spec.storage_capacity:
            pool = self._supply.capacities.get(claim.class_name)
            lacking = pool.smallest(self._nodes, claim.size) == NOTHING if pool else True
            self.no_space |= wanted & allowed & lacking
