"""Seeded small clusters and gangs, and their best placements by trying everything. Run it for the figures."""

import random
import sys
from itertools import combinations, product
from typing import NamedTuple

from moorage.testing import Harness, node, pod
from moorage.testing.manifests import container
from tests.plugins.support import HOST, ZONE, rules

URGENT = 1000


class Item(NamedTuple):
    name: str
    cpu: int
    memory: int
    app: str
    pool: str = ""  # That it selects.
    port: int = 0
    avoids: tuple = ()  # A topology key and an app.
    node: int = -1
    priority: int = URGENT
    gang: str = "g"


class Case:
    def __init__(self, seed, preempting):
        r = random.Random(seed)
        self.nodes = [
            (r.choice([4, 6, 8]), r.choice([6, 8]), r.choice("xy"), r.choice("abc"))
            for _ in range(r.randint(2, 6))
        ]
        self.members = [
            self._item(r, f"g-{i}", constrained=True)
            for i in range(r.randint(2, min(6, len(self.nodes) + 2)))
        ]
        self.running = []
        for i in range(
            r.randint(len(self.nodes), 2 * len(self.nodes) + 2) if preempting else r.randint(0, 3)
        ):
            gang = r.choice(["", "", "", "p", "q"]) * preempting
            priority = {"p": 0, "q": 10}.get(gang, r.choice([0, 0, 10, 100, 2000])) if preempting else 2000
            one = self._item(r, f"r-{i}")._replace(
                node=r.randrange(len(self.nodes)), priority=priority, gang=gang
            )
            if self._allows(one, self.running):
                self.running.append(one)
        self.allowed = r.choice([0, 1, 9]) if preempting else 9  # By the budget of the app "guarded".

    def _item(self, r, name, constrained=False):
        often = 0.3 if constrained else 0.1
        return Item(
            name,
            r.randint(1, 4),
            r.randint(1, 4),
            r.choice(["one", "two"] if constrained else ["one", "other", "other", "guarded"]),
            r.choice("xy") * (constrained and r.random() < often),
            80 * (r.random() < often),
            (r.choice([HOST, HOST, ZONE] if constrained else [HOST]), "two") * (r.random() < often),
        )

    def _allows(self, item, others):
        cpu, memory, pool, zone = self.nodes[item.node]
        here = [each for each in others if each.node == item.node]
        if (
            item.cpu + sum(each.cpu for each in here) > cpu
            or item.memory + sum(each.memory for each in here) > memory
        ):
            return False
        if item.pool not in ("", pool) or (item.port and any(each.port for each in here)):
            return False
        return not any(
            one.avoids[1] == other.app
            and (one.node == other.node or (one.avoids[0] == ZONE and self.nodes[each.node][3] == zone))
            for each in others
            for one, other in ((item, each), (each, item))
            if one.avoids
        )

    def fits(self, others, at=0):
        if at == len(self.members):
            return True
        spots = (self.members[at]._replace(node=number) for number in range(len(self.nodes)))
        return any(self._allows(each, others) and self.fits([*others, each], at + 1) for each in spots)

    def cost(self, victims):
        broken = {each.gang for each in victims} - {""}
        lost = [each for each in self.running if each in victims or each.gang in broken]
        over = max(sum(each.app == "guarded" for each in victims) - self.allowed, 0)
        return (
            over,
            max((each.priority for each in lost), default=-1),
            sum(each.priority + 2**31 for each in lost),
        )

    def best_cost(self):
        lower = [each for each in self.running if each.priority < URGENT]
        if not self.fits([each for each in self.running if each not in lower]):
            return None
        choices = sorted(
            (some for size in range(len(lower) + 1) for some in combinations(lower, size)), key=self.cost
        )
        return next(
            self.cost(some)
            for some in choices
            if self.fits([each for each in self.running if each not in some])
        )

    def _manifest(self, item):
        size = sum(each.gang == item.gang for each in (*self.members, *self.running))
        main = container(cpu=item.cpu, memory=f"{item.memory}Gi")
        if item.port:
            main["ports"] = [{"containerPort": item.port, "hostPort": item.port}]
        spec = {
            "containers": [main],
            "priority": item.priority,
            "nodeSelector": {"pool": item.pool} if item.pool else {},
        }
        if item.avoids:
            term = {"topologyKey": item.avoids[0], "labelSelector": {"matchLabels": {"app": item.avoids[1]}}}
            spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        if item.node >= 0:
            spec["nodeName"] = f"n{item.node}"
        asks = rules(gang=item.gang, gang_size=str(size)) if item.gang else None
        return pod(item.name, labels={"app": item.app}, annotations=asks, **spec)

    def run(self):
        """The cost of what the scheduler did, or None if the gang stays Pending."""
        h = Harness(validate=False)
        for number, (cpu, memory, pool, zone) in enumerate(self.nodes):
            h.add(node(f"n{number}", cpu=cpu, memory=f"{memory}Gi", zone=zone, labels={"pool": pool}))
        budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "guard"}}
        budget |= {
            "spec": {"selector": {"matchLabels": {"app": "guarded"}}},
            "status": {"disruptionsAllowed": self.allowed},
        }
        h.add(budget, *map(self._manifest, (*self.running, *self.members)))
        h.run()
        evicted = list(h.evicted)
        h.delete(*map(pod, evicted))
        h.run()
        assert (h.evicted, h.problems) == (evicted, [])
        homes = [h.node_of(each.name) for each in self.members]
        if not any(homes):
            assert not evicted, "it evicted in vain"
            return None
        others = [each for each in self.running if each.name not in evicted]
        for member, home in zip(self.members, homes, strict=True):
            placed = member._replace(node=int(home[1:]))
            assert self._allows(placed, others)
            others.append(placed)
        return self.cost([each for each in self.running if each.name in evicted])


def compare(seeds, preempting):
    """For each seed whose gang can be placed, the cost that was found and the best."""
    found = {seed: (case.run(), case.best_cost()) for seed in seeds for case in [Case(seed, preempting)]}
    return {seed: pair for seed, pair in found.items() if pair != (None, None)}


if __name__ == "__main__":
    for preempting, count in product((False, True), [int(sys.argv[1])]):
        results = compare(range(count), preempting)
        costly = {seed: pair for seed, pair in results.items() if pair[1][2] or not preempting}
        print(f"{len(costly)} of {count} {'need evictions' if preempting else 'can be placed'}.")
        print("Not placed:", [seed for seed, (found, _) in results.items() if found is None])
        print(
            "Broke a budget needlessly:",
            [seed for seed, (found, best) in results.items() if found and found[0] > best[0]],
        )
        print("Not the cheapest:", [seed for seed, (found, best) in results.items() if found != best])
