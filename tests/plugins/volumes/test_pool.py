"""The array search gives what a plain search of each node does."""

import random

import msgspec
import pytest

from moorage import NodeSelector, Selector
from moorage.testing import Harness, node
from moorage_plugins.volume_binding.pool import NOTHING, StoragePool
from tests.plugins.volumes.support import HOST, ZONE

NAMES = [f"n{i}" for i in range(8)]


def random_where(rng):
    def requirement():
        key, values = rng.choice([(HOST, NAMES), (ZONE, "abc")])
        return {"key": key, "operator": rng.choice(["In", "In", "NotIn"]), "values": rng.sample(values, 2)}

    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [rng.choice(NAMES)]}]}
    terms = [{"matchExpressions": [requirement() for _ in range(rng.randrange(3))]} for _ in range(2)]
    terms += [by_name] * (rng.random() < 0.1)
    return Selector() if rng.random() < 0.05 else msgspec.convert({"nodeSelectorTerms": terms}, NodeSelector)


@pytest.mark.parametrize("seed", range(3))
def test_each_node_gets_its_smallest_item_that_it_has_not_taken(seed):
    rng, h, items = random.Random(seed), Harness(), {}
    pool = StoragePool(h.engine.cluster)
    for _ in range(200):
        h.add(node(rng.choice(NAMES), zone=rng.choice(["a", "b", "c", None])))
        name = f"item-{rng.randrange(12)}"
        items.pop(name, None)
        if rng.random() < 0.3:
            pool.drop(name)
        else:
            items[name] = (rng.randrange(6), random_where(rng), rng.choice("xyZ"))
            pool.put(name, *items[name])
        nodes, sizes, taken = h.engine.cluster.nodes, [rng.randrange(4) for _ in range(3)], []
        for size in sizes:
            taken.append(pool.smallest(nodes, size, str.islower, taken))
        for row, each in enumerate(nodes):
            left = {
                name: size
                for name, (size, where, traits) in items.items()
                if traits.islower() and (where == Selector() or where.matches(each.name, each.labels))
            }
            for size, picks in zip(sizes, taken, strict=True):
                expected = min((name for name in left if left[name] >= size), key=left.get, default=None)
                assert (None if picks[row] == NOTHING else pool.name(picks[row])) == expected
                left.pop(expected, None)
