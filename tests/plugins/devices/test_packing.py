"""DevicePacking, for whole GPUs as an extended resource and for devices."""

import re
from functools import partial
from pathlib import Path

import pytest
import yaml

from moorage.framework.config import ConfigError
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member, workload
from moorage_plugins.device_packing import DevicePacking
from moorage_plugins.device_packing.shapes import MAX_SHAPES, MEMORY, History, Shape
from moorage_plugins.device_packing.shortlist import MAX_CHOICES
from tests.plugins.devices.support import GPU, ask, claim, device, gpus, promised, user

NVIDIA = "nvidia.com/gpu"


def packing(*manifests, validate=True, **args):
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": "DevicePacking"}]}},
        "pluginConfig": [{"name": "DevicePacking", "args": args}],
    }
    h = Harness(config={"profiles": [profile]}, validate=validate)
    h.add(GPU, *manifests)
    h.run()
    return h


def gpu_node(name, count, cpu=32, resource=NVIDIA, **fields):
    return node(name, cpu=cpu, memory="256Gi", resources={resource: count}, **fields)


def job(name, count=1, cpu=1, resource=NVIDIA, **fields):
    return pod(name, cpu=cpu, resources={resource: count}, **fields)


def place(h, *manifests):
    """The last manifest is the pod."""
    h.add(*manifests)
    h.run()
    return h.node_of(manifests[-1]["metadata"]["name"])


def has_room_for_a_large_pod_after_small_ones(h, resource=NVIDIA):
    h.add(*(gpu_node(name, 4, resource=resource) for name in "ab"))
    assert all(place(h, job(f"small-{i}", resource=resource)) for i in range(4))
    return bool(place(h, job("large", 4, resource=resource)))


def test_it_is_off_by_default_and_enabling_it_is_enough():
    assert not has_room_for_a_large_pod_after_small_ones(Harness())
    assert has_room_for_a_large_pod_after_small_ones(packing())
    assert has_room_for_a_large_pod_after_small_ones(packing(), "amd.com/gpu")


def test_the_example_of_the_manual_packs_its_own_resource():
    page = (Path(__file__).parents[3] / "docs/gpus/packing.md").read_text()
    config = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    assert has_room_for_a_large_pod_after_small_ones(Harness(config=config), "example.com/gpu")
    assert not has_room_for_a_large_pod_after_small_ones(packing(), "example.com/gpu")


def test_a_resource_that_is_no_extended_one_is_refused():
    with pytest.raises(ConfigError, match='"cpu" is not an extended resource'):
        packing(resources=["cpu"])


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize(("usual", "chosen"), [(1, "two"), (2, "three")])
def test_it_keeps_room_for_the_shapes_that_it_has_seen(usual, chosen, restarted):
    past = [gpu_node("full", 4 * usual), *(job(f"p{i}", usual, nodeName="full") for i in range(4))]
    h = packing(*past) if restarted else packing()
    h.add(*([] if restarted else past), gpu_node("two", 2), gpu_node("three", 3))
    assert place(h, job("new")) == chosen


def test_pods_that_wait_teach_it_nothing():
    h = packing(gpu_node("two", 2), gpu_node("three", 3))
    assert not place(h, job("nowhere", 2, nodeSelector={"no": "such"}))
    assert place(h, job("new")) == "two"


def test_a_pod_without_gpus_strands_none():
    h = packing(gpu_node("full", 1, cpu=8), job("past", cpu=8, nodeName="full"))
    h.add(gpu_node("tight", 4, cpu=36), gpu_node("ample", 5, cpu=64))
    # One more GPU pod would still fit on either, but not four of them.
    assert place(h, pod("web", cpu=16)) == "ample"
    assert "it leaves the least GPU unusable" in h.decision("web").summary


def test_scores_still_spread_pods_over_the_nodes_without_gpus():
    h = packing(gpu_node("gpus", 8, cpu=96), node("a"), node("b"))
    assert sorted(place(h, pod(f"web-{i}", cpu=1)) for i in range(4)) == ["a", "a", "b", "b"]


def test_placement_rules_come_first():
    h = packing(*(gpu_node(name, 4) for name in "abc"))
    db = workload("StatefulSet", job("db", annotations={"moorage.dev/ha": "copies=2"}), 3)
    h.add(db)
    assert {place(h, member(db, i)) for i in range(3)} == {"a", "b", "c"}


def test_absurd_amounts_stop_nothing():
    h = packing(gpu_node("huge", 2**62), gpu_node("a", 2))
    h.add(job("greedy", 2**61, cpu="1P", nodeName="huge"))
    assert place(h, job("new")) == "a"
    assert not h.problems


def test_the_history_is_bounded_and_recent_pods_count_most():
    history = History()
    for gpus_each in (1, 2):
        for _ in range(MEMORY):
            history.note(Shape(1, 1, gpus_each, 1000))
    earlier, later = history.mix.weights
    assert later > 2 * earlier
    for cpu in range(2, 500):
        history.note(Shape(cpu, 1, 4, 1000))
    assert len(history.mix) == MAX_SHAPES
    assert set(history.mix.gpus) == {1, 2, 4}


def shared(on, *sizes):
    return gpus(on, *(device(memory=f"{size}Gi", allowMultipleAllocations=True) for size in sizes))


def take(h, name, gibibytes, *expressions, count=1):
    wanted = ask(count, *expressions, capacity={"requests": {"memory": f"{gibibytes}Gi"}})
    place(h, claim(name, wanted), user(name))
    return promised(h).get(name)


def test_whole_devices_are_packed_too():
    def has_room(h):
        h.add(GPU, *(each for name in "ab" for each in (node(name), gpus(name, *[device()] * 4))))
        assert all(place(h, claim(f"s{i}"), user(f"s{i}", cpu="500m")) for i in range(4))
        return bool(place(h, claim("large", ask(4)), user("large")))

    assert has_room(packing())
    assert not has_room(Harness())
    assert not has_room(packing(drivers=["other.example.com"]))


@pytest.mark.parametrize("pools", [{"a": (100, 100)}, {"a": (100,), "b": (100,)}], ids=["device", "node"])
def test_a_share_goes_where_the_remainder_stays_useful(pools):
    h = packing(node("full"), shared("full", *[80] * 5))
    for i in range(10):
        assert take(h, f"past-{i}", 40)
    h.add(*(each for name, sizes in pools.items() for each in (node(name), shared(name, *sizes))))
    half = take(h, "half", 50)
    # Best fit would put it beside that one, and leave too little for the usual half of a GPU.
    other = take(h, "small", 20)
    assert other not in (None, half)
    assert take(h, "rest", 50) == half


def test_a_share_is_measured_against_each_device():
    h = packing(node("a"), shared("a", 80, 40))
    assert take(h, "first", 80) == ["a/d0"]
    h.add(node("b"), shared("b", 80, 40))
    assert take(h, "second", 40) == ["a/d1"]
    assert take(h, "third", 40) == ["b/d1"]


def test_shares_of_several_devices_take_the_fullest():
    h = packing(*(each for name in "ab" for each in (node(name), shared(name, 80, 80, 80, 80))))
    first = take(h, "first", 40, count=2)
    assert len(first) == 2
    assert sorted(take(h, "second", 40, count=2)) == sorted(first)


def test_a_resource_that_a_device_class_serves_is_packed():
    h = packing({**GPU, "spec": {**GPU["spec"], "extendedResourceName": NVIDIA}})
    h.add(node("a", cpu=32), gpus("a", *[device()] * 4), gpu_node("b", 4))
    assert len({place(h, job(f"small-{i}")) for i in range(4)}) == 1
    assert place(h, job("large", 4))


def test_the_first_available_entry_is_not_given_up_for_packing():
    h = packing(node("a"), gpus("a", device()), node("b"), gpus("b", *[device()] * 4))
    assert place(h, claim("job", [ask(2), ask(1)]), user("job")) == "b"


def test_a_pod_is_placed_among_more_choices_than_are_weighed():
    h = packing(gpu_node("full", 1), job("past", cpu=8, nodeName="full"), validate=False)
    h.add(*(gpu_node(f"n{i}", 2 + i % 2, cpu=f"{32_000 + i}m") for i in range(2 * MAX_CHOICES)))
    chosen = place(h, job("new", cpu=8))
    assert int(chosen.removeprefix("n")) % 2 == 0  # One with fewer idle GPUs


def test_a_large_gang_is_not_too_costly_to_pack():
    size, h = 100, packing(validate=False)
    h.add(*(each for i in range(1_000) for each in (node(f"n{i}"), gpus(f"n{i}", *[device()] * 32))))
    assert place(h, claim("first"), user("first"))
    asks = {"moorage.dev/gang": "g", "moorage.dev/gang-size": str(size)}
    for i in range(size):
        h.add(claim(f"g{i}"), user(f"g{i}", cpu="100m", annotations=asks))
    h.run()
    used = {h.node_of(f"g{i}") for i in range(size)}
    assert None not in used
    assert len(used) == 4


def test_its_ranks_are_put_in_words():
    h = packing(gpu_node("a", 2), job("new"))
    words = partial(h.plugin(DevicePacking).describe_ranks, h.pod("new"), h.engine.cluster.nodes[0])
    assert list(words([250.0, 1500.0])) == ["+0.25 GPUs unusable", "1.5 GPUs idle"]
    assert list(words([float("inf"), 2000.0])) == ["not weighed", "2 GPUs idle"]
    assert list(words([500.0])) == ["0.5 CPUs free"]
