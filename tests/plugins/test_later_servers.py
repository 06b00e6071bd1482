"""Fields that servers after 1.34 send. The 1.34 server drops them, so they are tested through the engine."""

import pytest

from moorage import Plugin, Status
from moorage.testing import Harness, container, node, pod


@pytest.mark.parametrize(
    ("operator", "bound", "taint", "fits"),
    [("Gt", "900", "950", True), ("Gt", "900", "900", False), ("Lt", "900", "-5", True), ("Lt", "900", "950", False),
     ("Gt", "900", "high", False), ("Gt", "900", "0950", False), ("Gt", "1", str(2**63), False)],
)  # fmt: skip
def test_a_toleration_compares_numbers(operator, bound, taint, fits):
    h = Harness()
    h.add(node("n", taints=[{"key": "sla", "value": taint, "effect": "NoSchedule"}]))
    h.add(pod("p", tolerations=[{"key": "sla", "operator": operator, "value": bound}]))
    assert bool(h.step().node) is fits


@pytest.mark.parametrize(
    ("feature", "fields"),
    [
        (
            "RestartAllContainersOnContainerExits",
            {"initContainers": [container(restartPolicyRules=[{"action": "RestartAllContainers"}])]},
        ),
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
        (
            "VolumeBindMountOptions",
            {"containers": [container(volumeMounts=[{"bindMountOptions": ["noexec"]}])]},
        ),
    ],
)
def test_a_pod_waits_for_a_node_to_declare_the_feature_that_it_uses(feature, fields):
    h = Harness()
    h.add(node("n"), pod("p", **fields))
    h.run()
    assert "1 node(s) didn't match Pod's required features" in h.message("p")
    h.patch(node("n"), status={"declaredFeatures": [feature]})
    h.run()
    assert h.node_of("p") == "n"


@pytest.mark.parametrize(
    ("spec", "actual", "allocated", "pending", "charged"),
    [
        ("1", "3", "2", "", 3000),
        ("1", "1100m", "2", "", 2000),
        ("4", "2", "2", "Deferred", 4100),
        ("4", "2", "2", "Infeasible", 2000),
    ],
)
def test_a_pod_level_resize_counts_the_largest(spec, actual, allocated, pending, charged):
    h, manifest = Harness(), pod("p", nodeName="n", overhead={"cpu": "100m"})
    manifest["spec"]["resources"] = {"requests": {"cpu": spec}}
    conditions = [{"type": "PodResizePending", "reason": pending}]
    status = {
        "resources": {"requests": {"cpu": actual}},
        "allocatedResources": {"cpu": allocated},
        "conditions": conditions,
    }
    h.add({**manifest, "status": status})
    assert h.pod("p").requests == {"cpu": charged}


class Waits(Plugin):
    def permit(self, pod, node):
        return Status.wait(30)


class Prepares(Plugin):
    async def pre_bind(self, pod, node, api):
        pass


@pytest.mark.parametrize(
    ("plugins", "version", "shown"),
    [([Waits], (1, 35), "n"), ([Prepares], (1, 35), "n"), ([], (1, 35), ""), ([Waits], (1, 34), "")],
)
def test_from_1_35_a_pod_whose_binding_is_held_up_shows_its_node(plugins, version, shown):
    h = Harness(*plugins, server_version=version)
    h.auto_bind = False
    h.add(node("n"), pod("p"))
    h.run()
    assert h.pod("p").status.nominated_node_name == shown


def test_the_node_is_cleared_when_the_wait_fails():
    h = Harness(Waits, server_version=(1, 35))
    h.add(node("n"), pod("p"))
    h.run()
    h.advance(30)
    assert h.pod("p").status.nominated_node_name == ""


def test_a_plain_init_container_that_shrinks_keeps_its_room_until_the_kubelet_has_resized_it():
    def reported(cpu):
        return {"initContainerStatuses": [{"name": "init", "resources": {"requests": {"cpu": cpu}}}]}

    h, starting = Harness(), pod("starting", nodeName="n", initContainers=[container("init", cpu=1)])
    h.add(node("n", cpu=4), {**starting, "status": reported("3")}, pod("p", cpu=2))
    h.run()
    assert "Insufficient cpu" in h.message("p")
    h.patch(starting, status=reported("1"))
    h.run()
    assert h.node_of("p") == "n"


@pytest.mark.parametrize(
    "claimed",
    [
        {"resources": {"cpu": "2"}},
        {"mapping": [{"name": "cpu", "quantity": "2"}]},
        {"containers": ["a", "b"], "overhead": [{"name": "cpu", "perPod": "1", "perContainer": "500m"}]},
    ],
)
def test_what_the_devices_of_another_pod_take_from_the_node_is_counted(claimed):
    h, theirs = Harness(), pod("theirs", cpu=1, nodeName="n", schedulerName="default-scheduler")
    h.add(node("n", cpu=4), theirs)
    h.patch(theirs, status={"nodeAllocatableResourceClaimStatuses": [claimed]})
    h.add(pod("large", cpu="1001m"), pod("small", cpu=1))
    h.run()
    assert (h.node_of("large"), h.node_of("small")) == (None, "n")
