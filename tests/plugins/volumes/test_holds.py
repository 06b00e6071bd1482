"""A hold keeps the volumes that its pod will need."""

import pytest

from moorage.testing import pod
from moorage_plugins.volume_binding.supply import Supply
from tests.plugins.volumes.support import bound, claim, csi_node, two_nodes, user, volume


def race(objects, urgent, lower, lower_on="a"):
    """The lower pod comes while the urgent one waits for its victim's CPU."""
    h = two_nodes(
        *objects, pod("victim", cpu=399, nodeName="a"), user("urgent", urgent, on="a", cpu=9, priority=10)
    )
    h.run()
    h.add(user("lower", lower, on=lower_on))
    h.run()
    h.delete(pod("victim"))
    h.advance(11)
    h.run()
    assert (h.evicted, h.node_of("urgent")) == (["victim"], "a")
    return h


@pytest.mark.parametrize(
    ("objects", "lower", "lower_on"),
    [
        pytest.param([volume("v", "a"), claim("x"), claim("y")], "y", "a", id="a free local volume"),
        pytest.param(
            [volume("v"), claim("x"), claim("y")], "y", "b", id="a free volume that any node reaches"
        ),
        pytest.param(bound("x", ["ReadWriteOncePod"]), "x", "b", id="a ReadWriteOncePod claim"),
        pytest.param([csi_node("a", 1), *bound("x"), *bound("y")], "y", "a", id="an attach slot"),
    ],
)
def test_a_lower_pod_does_not_take_what_a_waiting_preemptor_needs(objects, lower, lower_on):
    assert race(objects, "x", lower, lower_on).node_of("lower") is None


def test_a_lower_pod_that_any_volume_suits_gets_the_one_that_the_preemptor_does_not_need():
    fast = {"speed": "fast"}
    volumes = (volume("small", "a", labels=fast), volume("large", "a", size="20Gi"))
    h = race([*volumes, claim("x", selector={"matchLabels": fast}), claim("y")], "x", "y")
    promises = h.engine.cluster.index(Supply).promises
    assert {key: each.volume for key, each in promises.items()} == {
        "default/x": "small",
        "default/y": "large",
    }
