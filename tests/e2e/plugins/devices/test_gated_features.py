"""The daemon against a server that has shares, partitions, binding conditions and extended resources on."""

import pytest

from moorage.testing import container, node, pod
from moorage.testing.control_plane import wait_for
from tests.e2e.daemon.proxy import Proxy, Withheld, answer, lose_the_reply
from tests.e2e.daemon.support import (
    bound_count,
    events,
    node_of,
    wait_bound,
    wait_refused,
    write_config,
    write_kubeconfig,
)
from tests.e2e.device_plane import device_plane
from tests.e2e.plugins.devices.audit import overdrawn, results_of
from tests.plugins.devices.support import ATTRIBUTES, GPU, ask, claim, device, gpus, resource, user
from tests.plugins.devices.test_later_features import EXTENDED, partition, share, shared

ALLOCATING = r"PATCH .*/resourceclaims/.*/status"
SERVING = GPU | {"spec": GPU["spec"] | {"extendedResourceName": EXTENDED}}


@pytest.fixture(scope="module")
def shared_plane():
    with device_plane() as plane:
        yield plane


def held(plane, name):
    return results_of(plane.client.get("ResourceClaim", name))


def audit(plane):
    return overdrawn(plane.client.list("ResourceSlice"), plane.client.list("ResourceClaim"))


def divisible(on):
    """Has room for four shares of 20Gi, and for three of its five partitions."""
    made = gpus(on, shared(), *[partition(2)] * 5)
    made["spec"]["sharedCounters"] = [{"name": "gpu", "counters": {"slots": {"value": "7"}}}]
    return made


def test_no_share_or_partition_goes_twice_in_a_burst_with_failed_writes_and_a_restart(plane, tmp_path):
    client = plane.client
    a_share = ask(1, f"{ATTRIBUTES}.numa == 0", capacity=share("20Gi")["capacity"])
    asks = {f"p{i:02}": a_share if i % 2 else ask(1, f"{ATTRIBUTES}.numa == 2") for i in range(40)}
    client.create_all([GPU, *map(node, "abcd"), *map(divisible, "abcd"), *map(claim, asks, asks.values())])
    pods = [*map(user, asks)]
    client.create_all(pods[:20])
    with Proxy(plane) as proxy:
        faults = [proxy.on(ALLOCATING, each, times=2) for each in (Withheld(), lose_the_reply, answer(500))]
        first = plane.start_moorage("--kubeconfig", write_kubeconfig(tmp_path / "proxied", plane, proxy.url))
        wait_for(lambda: bound_count(plane) >= 10, "the burst to be under way")
        client.create_all(pods[20:])
        first.kill()
    assert [fault.fired for fault in faults] == [2, 2, 2]
    plane.start_moorage()
    wait_for(lambda: bound_count(plane) >= 28, "every share and partition to be in use")
    for name in (name for name in asks if not node_of(plane, name)):
        wait_refused(plane, name, "cannot allocate all claims")

    assert (audit(plane), bound_count(plane)) == ([], 28)
    for name in asks:
        assert [each["pool"] for each in held(plane, name)] == [*filter(None, [node_of(plane, name)])]
    doubled = overdrawn(client.list("ResourceSlice"), client.list("ResourceClaim") * 2)
    assert len(doubled) == 16  # The audit sees each device in use.


def report(plane, name, condition):
    """As the driver does."""
    (result,) = wait_for(lambda: held(plane, name), f"{name} to be allocated")
    true = {"type": condition, "status": "True", "reason": "Test", "message": ""}
    status = {key: result[key] for key in ("driver", "pool", "device")}
    status["conditions"] = [true | {"lastTransitionTime": "2025-01-01T00:00:00Z"}]
    plane.client.patch("ResourceClaim", name, {"status": {"devices": [status]}}, subresource="status")


def slow_device_and_its_user():
    slow = device(bindingConditions=["Attached"], bindingFailureConditions=["Broken"], bindsToNode=True)
    return [GPU, node("a"), gpus("a", slow), claim("p"), user("p")]


def test_a_pod_is_bound_once_its_device_is_ready_also_after_a_failure_and_a_restart(plane):
    plane.client.create_all(slow_device_and_its_user())
    first = plane.start_moorage()
    report(plane, "p", "Broken")
    wait_for(
        lambda: not plane.client.get("ResourceClaim", "p")["status"].get("devices"), "it to be given back"
    )
    wait_for(lambda: held(plane, "p"), "another try")
    first.kill()
    plane.start_moorage()
    plane.client.create(pod("later"))
    wait_bound(plane, "later")
    assert node_of(plane, "p") is None

    report(plane, "p", "Attached")
    assert wait_bound(plane, "p") == "a"


def test_an_allocation_is_given_back_at_the_binding_timeout(plane, tmp_path):
    client, args = plane.client, {"name": "DynamicResources", "args": {"bindingTimeout": "2s"}}
    config = write_config(
        tmp_path / "config", profiles=[{"schedulerName": "moorage", "pluginConfig": [args]}]
    )
    client.create_all(slow_device_and_its_user())
    plane.start_moorage("--config", config)
    wait_for(lambda: held(plane, "p"), "the allocation")
    client.delete("ResourceSlice", "a")  # So that it is not allocated anew.

    wait_for(lambda: not held(plane, "p"), "it to be given back")
    wait_refused(plane, "p", "cannot allocate all claims")
    assert any(
        "did not report Attached within 2 s" in each["message"] for each in events(plane, "FailedScheduling")
    )


def devices_by_container(plane, name):
    stored = plane.client.get("Pod", name)
    status = stored["status"]["extendedResourceClaimStatus"]
    made = plane.client.get("ResourceClaim", status["resourceClaimName"])
    assert [each["uid"] for each in made["status"]["reservedFor"]] == [stored["metadata"]["uid"]]
    return {
        each["containerName"]: {
            one["device"] for one in results_of(made) if one["request"] == each["requestName"]
        }
        for each in status["requestMappings"]
    }


def test_a_class_serves_extended_resources_to_each_container(plane):
    def asking(name, count, **fields):
        return container(name, resources={EXTENDED: count}, **fields)

    inits = [asking("side", 1, restartPolicy="Always"), asking("init", 2)]
    pods = [
        pod("named", initContainers=inits, containers=[asking("app", 2)]),
        pod("implicit", resources={"deviceclass.resource.kubernetes.io/gpu": 1}),
    ]
    plane.client.create_all([SERVING, node("a"), gpus("a", *[device()] * 4), *pods])
    plane.start_moorage()
    plane.start_controllers("resourceclaim-controller", "garbage-collector-controller")
    assert [wait_bound(plane, name) for name in ("named", "implicit")] == ["a", "a"]
    named, implicit = (devices_by_container(plane, name) for name in ("named", "implicit"))
    assert {name: len(each) for name, each in named.items()} == {"side": 1, "init": 2, "app": 2}
    assert named["init"] == named["app"]
    assert len(named["side"] | named["app"] | implicit["app"]) == 4

    plane.client.create(pod("next", resources={EXTENDED: 1}))
    wait_refused(plane, "next", "cannot allocate all claims")
    plane.client.delete("Pod", "implicit")
    wait_bound(plane, "next")
    assert (devices_by_container(plane, "next"), audit(plane)) == (implicit, [])


def test_an_urgent_pod_evicts_once_and_gets_the_shares_that_the_controller_frees(plane):
    def from_template(name, template, **spec):
        return pod(name, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": template}], **spec)

    client, lows = plane.client, [f"low{i}" for i in range(4)]
    client.create(
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "urgent"},
            "value": 9,
        }
    )
    templates = [
        resource("ResourceClaimTemplate", name, spec=claim(name, share(size))["spec"])
        for name, size in (("small", "20Gi"), ("large", "40Gi"))
    ]
    client.create_all([GPU, node("a"), gpus("a", shared()), *templates])
    client.create_all(from_template(name, "small") for name in lows)
    plane.start_moorage()
    plane.start_controllers("resourceclaim-controller")
    wait_for(lambda: bound_count(plane) == 4, "the device to be full")
    client.create_all(
        [from_template("urgent", "large", priorityClassName="urgent"), from_template("rival", "small")]
    )

    def leaving():
        return [
            each["metadata"]["name"] for each in client.list("Pod") if "deletionTimestamp" in each["metadata"]
        ]

    wait_for(lambda: len(leaving()) >= 2, "the evictions")
    first, second = leaving()
    client.delete("Pod", first)
    wait_for(
        lambda: sum(map(len, map(results_of, client.list("ResourceClaim")))) == 3, "one share to be freed"
    )
    client.create(pod("later"))
    wait_bound(plane, "later")
    client.delete("Pod", second)

    assert wait_bound(plane, "urgent") == "a"
    assert (leaving(), node_of(plane, "rival"), audit(plane)) == ([], None, [])
    assert sum(each["metadata"]["name"] in lows for each in client.list("Pod")) == 2
