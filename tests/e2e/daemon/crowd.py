"""More pods than fit, and the verdict on where they went, from the server's data alone."""

from collections import Counter

from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import node, pod
from tests.e2e.daemon.pace import PATIENCE


def add_nodes(plane, count=4, cpu=5):
    plane.client.create_all(node(f"n{n}", cpu=cpu) for n in range(count))


def add_pods(plane, count=30, stem="p"):
    plane.client.create_all(pod(f"{stem}{n}", cpu=1) for n in range(count))


def wait_packed(plane):
    """No node is ever seen over its allocatable, and in the end each pod is bound, or refused and too large."""

    def packed():
        pods = plane.client.list("Pod")
        free = _free_cpu(plane, pods)
        assert min(free.values()) >= 0, f"overfilled: {free}"
        waiting = [each for each in pods if "nodeName" not in each["spec"]]
        assert waiting, "the test must offer more pods than fit"
        return all(_is_refused(each) and _cpu(each) > max(free.values()) for each in waiting)

    wait_for(packed, "every pod that fits to be bound, and the rest refused", PATIENCE)


def _free_cpu(plane, pods):
    used = Counter()
    for each in pods:
        used[each["spec"].get("nodeName")] += _cpu(each)
    return {
        each["metadata"]["name"]: int(each["status"]["allocatable"]["cpu"]) - used[each["metadata"]["name"]]
        for each in plane.client.list("Node")
    }


def _cpu(manifest):
    return sum(int(each["resources"]["requests"]["cpu"]) for each in manifest["spec"]["containers"])


def _is_refused(manifest):
    return any(each.get("reason") == "Unschedulable" for each in manifest["status"].get("conditions", ()))
