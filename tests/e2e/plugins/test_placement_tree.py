"""The placement tree under the real Deployment controller."""

from moorage.testing import node
from moorage.testing.control_plane import wait_for
from tests.e2e.plugins.support import begin_rollout, members, per_zone, scale, wait_rolled_out
from tests.plugins.support import ZONE, deployment

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def start(plane):
    """Scores alone would put every pod in zone a."""
    plane.start_moorage()
    plane.client.create_all(
        node(f"{zone}{i}", zone=zone, cpu=400 if zone == "a" else 2) for zone in "ab" for i in range(4)
    )
    plane.start_controllers("deployment", "replicaset")


def test_scaling_from_1_to_10_gives_5_and_5_and_so_does_a_rolling_update(plane):
    start(plane)
    plane.start_kubelet()
    plane.client.create(deployment(1, placement=f"spread={ZONE}"))
    wait_rolled_out(plane, "Deployment", "web")

    scale(plane, "Deployment", "web", 10)
    wait_rolled_out(plane, "Deployment", "web")
    assert per_zone(plane, "web") == {"a": 5, "b": 5}

    begin_rollout(plane, "Deployment", "web", "2")
    wait_rolled_out(plane, "Deployment", "web")
    assert per_zone(plane, "web") == {"a": 5, "b": 5}
    assert {each["metadata"]["annotations"]["example.com/version"] for each in members(plane, "web")} == {"2"}


def test_a_datacenter_whose_pods_fail_gets_no_more_until_it_recovers(plane):
    def settle(total):
        wait_for(lambda: per_zone(plane, "web").total() == total, f"{total} members to be bound")
        return [each["metadata"]["name"] for each in members(plane, "web") if each["spec"]["nodeName"] > "b"]

    def report(name, status):
        plane.client.patch("Pod", name, {"status": status}, subresource="status")

    start(plane)
    plane.client.create(deployment(6, placement=f"spread={ZONE}"))
    slow, *doomed = settle(6)
    failures = 0
    while doomed:  # As zone b's kubelets, which refuse all but one pod that is slow to start.
        assert failures < 6  # Five mark the zone, and one more member is there by then.
        report(doomed[0], {"phase": "Failed", "reason": "OutOfcpu"})
        failures += 1
        doomed = [name for name in settle(6) if name != slow]
    assert failures == 6
    assert per_zone(plane, "web") == {"a": 5, "b": 1}

    scale(plane, "Deployment", "web", 8)
    assert settle(8) == [slow]

    report(slow, READY)
    scale(plane, "Deployment", "web", 14)
    settle(14)
    assert per_zone(plane, "web") == {"a": 7, "b": 7}
