import random
import re
from pathlib import Path

import yaml

from moorage.testing import Harness, node, pod
from moorage.testing.control_plane import wait_for
from moorage_plugins.dynamic_resources.objects import FINALIZER
from moorage_plugins.dynamic_resources.writes import FENCE
from tests.e2e.daemon.proxy import Proxy, Withheld, answer, lose_the_reply
from tests.e2e.daemon.support import bound_count, node_of, wait_bound, wait_refused, write_kubeconfig
from tests.plugins.devices.support import (
    ATTRIBUTES,
    CAPACITY,
    GPU,
    allocation,
    ask,
    claim,
    device,
    gpus,
    promised,
    user,
)

ALLOCATING = r"PATCH .*/resourceclaims/.*/status"
MANUAL = Path(__file__).parents[4] / "docs/gpus/devices.md"


def devices_of(stored):
    results = stored["status"].get("allocation", {}).get("devices", {}).get("results", [])
    return [f"{each['pool']}/{each['device']}" for each in results]


def test_the_manuals_example_a_freed_device_a_shared_claim_and_giving_back(plane):
    client = plane.client
    example = list(yaml.safe_load_all(re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]))
    client.create_all([GPU, node("a"), gpus("a", device(), device()), *example])
    moorage = plane.start_moorage()
    plane.start_controllers("resourceclaim-controller")
    assert wait_bound(plane, "train") == "a"

    # Its allocation is on a node that is gone, and the only other devices are in use.
    stale = client.create(claim("shared", ask(2)))
    client.patch("ResourceClaim", "shared", {"metadata": {"finalizers": [FINALIZER]}})
    client.patch(
        "ResourceClaim",
        "shared",
        {"status": {"allocation": allocation("x", "d0", "d1")}},
        subresource="status",
    )
    sharers = client.create_all(user(f"p{i}", stale["metadata"]["name"]) for i in range(5))
    wait_refused(plane, "p0", "cannot allocate all claims")

    client.patch("Pod", "train", {"status": {"phase": "Succeeded"}}, subresource="status")
    assert [wait_bound(plane, f"p{i}") for i in range(5)] == ["a"] * 5
    shared = client.get("ResourceClaim", "shared")
    assert devices_of(shared) == ["a/d0", "a/d1"]
    assert {each["uid"] for each in shared["status"]["reservedFor"]} == {
        p["metadata"]["uid"] for p in sharers
    }
    assert "a plugin failed" not in moorage.log()


def test_no_device_goes_twice_in_a_burst_with_failed_writes_and_a_restart(plane, tmp_path):
    client, names = plane.client, [f"p{i:02}" for i in range(20)]
    client.create_all([GPU, *map(node, "abcd"), *(gpus(on, *[device()] * 4) for on in "abcd")])
    client.create_all([*map(claim, names), *map(user, names)])
    with Proxy(plane) as proxy:
        late = Withheld()
        proxy.on(ALLOCATING, late, times=1)
        faults = [proxy.on(ALLOCATING, each, times=2) for each in (lose_the_reply, answer(500), answer(403))]
        first = plane.start_moorage("--kubeconfig", write_kubeconfig(tmp_path / "proxied", plane, proxy.url))
        wait_for(lambda: bound_count(plane) >= 15, "all devices but the withheld one to be in use")
        first.kill()
    assert [fault.fired for fault in faults] == [2, 2, 2]
    plane.start_moorage()
    wait_for(lambda: bound_count(plane) == 16, "every device to be in use")

    _, path, patch = late.requests[0]
    overtaken = client.get("ResourceClaim", path.split("/")[-2])["metadata"]
    assert (
        overtaken["annotations"][FENCE]
        == patch["metadata"]["resourceVersion"]
        != overtaken["resourceVersion"]
    )
    claims = {each["metadata"]["name"]: each for each in client.list("ResourceClaim")}
    taken = [each for stored in claims.values() for each in devices_of(stored)]
    assert len(taken) == len(set(taken)) == 16
    for each in client.list("Pod"):
        if on := each["spec"].get("nodeName"):
            stored = claims[each["metadata"]["name"]]
            assert devices_of(stored)[0].startswith(f"{on}/")
            assert [c["uid"] for c in stored["status"]["reservedFor"]] == [each["metadata"]["uid"]]
            assert int(stored["metadata"]["resourceVersion"]) < int(each["metadata"]["resourceVersion"])


def random_ask(rng):
    expressions = [
        f"{ATTRIBUTES}.numa == 1",
        f"{CAPACITY}.memory.compareTo(quantity('40Gi')) >= 0",
        f"{ATTRIBUTES}.firmware.isLessThan(semver('1.10.0'))",
        "!has(device.attributes['other.example.com'].numa)",
    ]
    return ask(rng.choice([1, 1, 1, 2, 2, "all"]), *rng.sample(expressions, rng.randrange(2)))


def seeded_node(seed):
    """A node with devices, and three pods that can go nowhere else. Their priorities fix their order."""
    rng, on = random.Random(seed), f"n{seed}"
    devices = [device(rng.randrange(2), rng.choice(["16Gi", "80Gi"])) for _ in range(rng.randint(3, 8))]
    yield from (node(on), gpus(on, *devices))
    for rank in range(3):
        asks = [
            [random_ask(rng), random_ask(rng)] if rng.random() < 0.3 else random_ask(rng)
            for _ in range(rng.randint(1, 2))
        ]
        yield claim(f"{on}-{rank}", *asks, same=rng.choice([None, None, "numa"]))
        only_there = {"kubernetes.io/hostname": on}
        yield user(f"{on}-{rank}", nodeSelector=only_there, priorityClassName=f"rank{rank}")


def test_kube_scheduler_gives_the_same_devices_on_seeded_nodes(plane):
    client, h = plane.client, Harness(validate=False)
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "preemptionPolicy": "Never"}
    client.create_all({**head, "metadata": {"name": f"rank{rank}"}, "value": 9 - rank} for rank in range(3))
    stored = client.create_all([GPU, *(each for seed in range(25) for each in seeded_node(seed))])
    h.add(*stored)
    h.run()

    # The last in the queue: once it is bound, kube-scheduler has tried all others.
    client.create(pod("last"))
    fast = {"qps": 1000, "burst": 1000}
    plane.start_kube_scheduler({"profiles": [{"schedulerName": "moorage"}], "clientConnection": fast})
    wait_for(lambda: node_of(plane, "last"), "the last pod")
    wait_for(lambda: all(each["status"].get("conditions") for each in client.list("Pod")), "every answer")
    theirs = {each["metadata"]["name"]: devices_of(each) for each in client.list("ResourceClaim")}
    assert promised(h) == {name: devices for name, devices in theirs.items() if devices}
    assert 15 < len(promised(h)) < 70
