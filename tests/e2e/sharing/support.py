"""Pods for two schedulers, and what the server's objects say of the outcome."""

import os
import signal
from collections import Counter
from contextlib import contextmanager

from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import pod
from tests.e2e.daemon.support import bound_count

KUBE = "default-scheduler"
# As at its default rate, kube-scheduler decides well before its bindings land, but the tests end sooner.
RATE = {"clientConnection": {"qps": 200, "burst": 20}}


def theirs(name, **fields):
    return pod(name, schedulerName=KUBE, **fields)


def of_both(count, schedulers=("moorage", KUBE), **fields):
    return [pod(f"{name}-{i}", schedulerName=name, **fields) for i in range(count) for name in schedulers]


@contextmanager
def schedulers_frozen(plane):
    """So that all hear of a change at the same moment, and race for the room."""
    running = [each for each in plane.processes if each.running]
    pids = [each.pid for each in running if each.log_file.name.startswith(("moorage", "kube-scheduler"))]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    yield
    for pid in pids:
        os.kill(pid, signal.SIGCONT)


def pods_by_node(plane):
    return Counter(
        each["spec"]["nodeName"] for each in plane.client.list("Pod", fieldSelector="spec.nodeName!=")
    )


def wait_all_answered(plane):
    """Until each pod is bound, or was refused for want of room."""

    def is_refused(each):
        return any(
            condition.get("reason") == "Unschedulable" for condition in each["status"].get("conditions", ())
        )

    wait_for(
        lambda: all(map(is_refused, plane.client.list("Pod", fieldSelector="spec.nodeName="))),
        "every pod's answer",
        90,
    )


def wait_taken(plane, places):
    """Gives the number of pods on each node."""
    wait_for(lambda: bound_count(plane) >= places, f"{places} places to be taken", 90)
    wait_all_answered(plane)
    return pods_by_node(plane)


def priority_class(name, value):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
    }
