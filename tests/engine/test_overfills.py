"""Another scheduler fills the same room."""

import pytest

from moorage import Pod
from moorage.testing import Harness, node, pod


def theirs(name="theirs", **fields):
    return pod(name, schedulerName="default-scheduler", nodeName="n", **fields)


def warnings(h, name):
    return [note for reason, note in h.events(name) if reason == "NodeOverfilled"]


def with_ours(config=None, **asks):
    h = Harness(config=config)
    h.add(node("n", cpu=4, pods=3, resources={"example.com/widget": 1}), pod("ours", **asks))
    h.run()
    assert h.node_of("ours") == "n"
    return h


def test_their_pod_lands_last_and_is_warned_once():
    h = with_ours(cpu=3)
    h.add(theirs(cpu=2))
    h.patch(theirs(), status={"phase": "Running"})
    [note] = warnings(h, "theirs")
    assert "node n is over its allocatable cpu" in note
    assert h.engine.overfills.count == 1


@pytest.mark.parametrize("lands", [True, False])
def test_our_pod_counts_only_when_its_binding_lands(lands):
    h = Harness()
    h.auto_bind = False
    h.add(node("n", cpu=4), pod("ours", cpu=3))
    h.run()
    h.add(theirs(cpu=2))
    if lands:
        h.finish_binding("ours")
    assert (h.engine.overfills.count, len(warnings(h, "ours")), warnings(h, "theirs")) == (lands, lands, [])


def test_the_pod_limit_counts():
    h = with_ours()
    h.add(*(theirs(f"t{n}") for n in range(3)))
    assert "allocatable pods" in warnings(h, "t2")[0]
    assert h.engine.overfills.count == 1


def test_a_node_that_shrank_is_no_overfill_nor_is_a_pod_that_asks_for_none_of_what_it_lacks():
    h = with_ours(cpu=3)
    h.patch(node("n"), status={"allocatable": {"cpu": "1"}})
    h.add(theirs(memory="1Gi"))
    assert h.engine.overfills.count == 0


def test_it_is_not_our_matter_when_no_pod_of_ours_uses_the_resource():
    h = with_ours(memory="1Gi")
    h.add(theirs("a", cpu=3), theirs("b", cpu=3))
    assert h.engine.overfills.count == 0


@pytest.mark.parametrize(
    ("args", "count"),
    [
        ({}, 1),
        ({"ignoredResources": ["example.com/widget"]}, 0),
        ({"ignoredResourceGroups": ["example.com"]}, 0),
    ],
)
def test_a_resource_that_the_profile_ignores_does_not_count(args, count):
    widget = {"example.com/widget": 1}
    h = with_ours(
        {"profiles": [{"pluginConfig": [{"name": "NodeResourcesFit", "args": args}]}]}, resources=widget
    )
    h.add(theirs(resources=widget))
    assert h.engine.overfills.count == count


@pytest.mark.parametrize(("listed", "count"), [({"a", "b"}, 0), ({"ours", "a", "b"}, 1)])
def test_a_fresh_list_is_judged_only_when_it_is_whole(listed, count):
    h = with_ours(cpu=2)
    h.engine.listing(Pod)
    h.add(theirs("a", cpu=2), theirs("b", cpu=2))
    h.engine.retain(Pod, {f"default/{name}" for name in listed})
    assert h.engine.overfills.count == count
