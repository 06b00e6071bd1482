"""A zone returns: the daemon says so, and with the real controllers mends it in as few evictions as can be."""

from moorage.testing import node, pod
from moorage.testing.control_plane import wait_for
from tests.e2e.daemon.support import events, metric, write_config
from tests.e2e.plugins.support import homes, per_zone, wait_rolled_out
from tests.plugins.support import ZONE, deployment
from tests.whatif.support import thing


def evictions(plane):
    """As the server counts them."""
    lines = plane.client.request("GET", "/metrics", accept="text/plain").splitlines()
    counted = (
        each
        for each in lines
        if each.startswith("apiserver_request_total") and 'subresource="eviction"' in each
    )
    return sum(int(each.split()[-1]) for each in counted if 'code="201"' in each)


def lopsided(plane, tmp_path, *flags):
    arguments = [{"name": "Rebalance", "args": {"rebalanceAfterSeconds": 0}}]
    election = {"leaseDuration": "2s", "renewDeadline": "1500ms", "retryPeriod": "200ms"}
    flags = [
        "--config",
        write_config(tmp_path / "c.yaml", profiles=[{"pluginConfig": arguments}], leaderElection=election),
        *flags,
    ]
    plane.client.create_all(node(f"{zone}{i}", zone=zone) for zone in "ab" for i in (1, 2))
    moorage = plane.start_moorage(*flags)
    plane.start_controllers("deployment", "replicaset", "disruption")
    plane.start_kubelet()
    plane.client.create(deployment(12, placement=f"spread={ZONE}", rebalance="auto"))
    wait_rolled_out(plane, "Deployment", "web")
    return moorage, flags, set(homes(plane, "web"))


def test_six_six_and_none_become_even_in_four_evictions_though_the_leader_is_killed(plane, tmp_path):
    leader, flags, before = lopsided(plane, tmp_path, "--leader-elect")
    standby, earlier = plane.start_moorage(*flags).wait_ready(), evictions(plane)
    plane.client.create(node("c1", zone="c"))
    wait_for(lambda: per_zone(plane, "web")["c"] >= 2, "two moves")
    leader.kill()
    wait_for(lambda: per_zone(plane, "web") == {"a": 4, "b": 4, "c": 4}, "the rest")

    # A second workload's move shows that the first has been looked at since.
    other = deployment(4, placement=f"spread={ZONE}", rebalance="auto")
    other["metadata"]["name"] = other["spec"]["selector"]["matchLabels"]["app"] = other["spec"]["template"][
        "metadata"
    ]["labels"]["app"] = "other"
    other["spec"]["template"]["spec"]["tolerations"] = [{"key": "e", "operator": "Exists"}]
    plane.client.create(other)
    wait_rolled_out(plane, "Deployment", "other")
    plane.client.create(node("e1", zone="e", taints=[{"key": "e", "effect": "NoSchedule"}]))
    wait_for(lambda: per_zone(plane, "other")["e"], "the other's move")
    assert len(before - set(homes(plane, "web"))) == 4
    assert evictions(plane) - earlier == 4 + 1
    assert metric(standby, "moorage_rebalance_moves_total", result="evicted") >= 1
    assert {each["involvedObject"]["kind"] for each in events(plane, "Rebalanced")} == {"Deployment"}


def test_a_budget_forbids_it_and_the_finding_is_counted_and_told(plane, tmp_path):
    moorage, _, before = lopsided(plane, tmp_path)
    spec = {"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": 0}
    plane.client.create_all(
        [thing("policy/v1", "PodDisruptionBudget", "guard", spec=spec), pod("fill", cpu=4, nodeName="c1")]
    )
    plane.client.create(node("c1", zone="c"))
    wait_for(lambda: metric(moorage, "moorage_findings", kind="drain-blocked"), "a sweep with the zone full")
    assert (
        metric(moorage, "moorage_findings", kind="uneven"),
        metric(moorage, "moorage_rebalance_moves_total"),
    ) == (0, 0)

    plane.client.delete("Pod", "fill")
    wait_for(lambda: events(plane, "RebalanceRefused"), "the refusal")
    [told] = wait_for(
        lambda: [each for each in events(plane, "PlacementAtRisk") if "uneven" in each["message"]],
        "the event",
    )
    assert (told["involvedObject"]["name"], metric(moorage, "moorage_findings", kind="uneven")) == ("web", 1)
    assert set(homes(plane, "web")) == before
