"""What a pod takes from a node, and when it gives it back."""

import pytest

from moorage.testing import Harness, container, node, pod

SIDECAR = container("sidecar", cpu=1, restartPolicy="Always")
INIT = container("init", cpu=2)


def fits(manifest, *running, **room):
    h = Harness()
    h.add(node("n", **room), *running, manifest)
    h.run()
    return h.node_of(manifest["metadata"]["name"]) == "n"


def reported(cpu, *conditions):
    status = {"name": "app", "resources": {"requests": {"cpu": cpu}}, "allocatedResources": {"cpu": cpu}}
    return {"containerStatuses": [status], "conditions": list(conditions)}


def test_a_sidecar_does_not_add_to_the_init_containers_before_it():
    assert fits(pod("p", cpu=1, initContainers=[INIT, SIDECAR]), cpu=2.5)


def test_a_sidecar_adds_to_the_init_containers_after_it():
    assert not fits(pod("p", cpu=1, initContainers=[SIDECAR, INIT]), cpu=2.5)


def test_a_sidecar_adds_to_the_app():
    assert not fits(pod("p", cpu=2, initContainers=[SIDECAR]), cpu=2.5)


@pytest.mark.parametrize(("policy", "free"), [({"restartPolicy": "Always"}, False), ({}, True)])
def test_a_sidecar_holds_its_host_port_and_a_plain_init_container_does_not(policy, free):
    ports = [{"containerPort": 80, "hostPort": 80}]
    running = pod("running", nodeName="n", initContainers=[container("first", ports=ports, **policy)])
    assert fits(pod("p", containers=[container(ports=ports)]), running) is free


def test_a_pod_level_request_replaces_the_sum_for_that_resource_only_and_overhead_is_added_once():
    h = Harness()
    manifest = pod(
        "p", containers=[container(name, cpu=1, memory="1Gi") for name in "ab"], overhead={"cpu": "250m"}
    )
    manifest["spec"]["resources"] = {"requests": {"cpu": "3"}}
    h.add(manifest)
    assert h.pod("p").requests == {"cpu": 3250, "memory": 2 * 2**30}


def test_a_shrunk_pod_frees_room_only_when_its_status_says_so():
    h = Harness()
    big = {**pod("big", cpu=3, nodeName="n"), "status": reported("3")}
    h.add(node("n", cpu=4), big, pod("waiting", cpu=2))
    h.run()
    h.patch(big, spec={"containers": [container(cpu=1)]})
    assert h.run() == []
    h.patch(big, status=reported("1"))
    assert h.run() == ["waiting"]
    assert h.node_of("waiting") == "n"


@pytest.mark.parametrize(("reason", "room"), [("Deferred", False), ("Infeasible", True)])
def test_growth_is_charged_at_once_unless_it_is_infeasible(reason, room):
    resize = {"type": "PodResizePending", "status": "True", "reason": reason}
    growing = {**pod("growing", cpu=3, nodeName="n"), "status": reported("1", resize)}
    assert fits(pod("p", cpu=2), growing, cpu=4) is room


@pytest.mark.parametrize("memory", ["16Gi", "7Ei", "50E"])
def test_fifty_exabytes_fit_nowhere(memory):
    assert not fits(pod("p", memory="50E"), memory=memory)


def test_requests_that_overflow_together_never_wrap_and_are_given_back_exactly():
    h = Harness()
    giants = [pod(f"giant-{i}", memory="7Ei", nodeName="n") for i in range(3)]
    h.add(node("n", memory="1Gi"), *giants, pod("p", memory="1Gi"))
    h.run()
    assert h.node_of("p") is None
    h.delete(*giants)
    h.run()
    assert h.node_of("p") == "n"


def test_a_pod_that_asks_for_no_cpu_fits_where_cpu_is_overcommitted():
    assert fits(pod("p", memory="1Gi"), pod("hog", cpu=9, nodeName="n"), cpu=4)


def test_the_pod_limit_holds_for_a_pod_that_asks_for_nothing():
    assert not fits(pod("p"), pod("first", nodeName="n"), pods=1)


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_finished_pod_gives_up_its_room(phase):
    h = Harness()
    job = pod("job", cpu=4, nodeName="n")
    h.add(node("n", cpu=4), job, pod("next", cpu=4))
    h.run()
    assert h.message("next").startswith("0/1 nodes are available: 1 Insufficient cpu.")
    h.patch(job, status={"phase": phase})
    h.run()
    assert h.node_of("next") == "n"


def test_a_negative_amount_in_a_status_does_not_hide_the_pod():
    assert not fits(pod("p", cpu=1), {**pod("odd", cpu=1, nodeName="n"), "status": reported("-1")}, cpu=1)
