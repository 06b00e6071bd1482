"""The recipes of the page on databases, and scale-downs, with the manifests' rights and the real controllers."""

import re
from collections import Counter

import pytest
import yaml

from moorage.testing import node, pod
from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import workload
from moorage_plugins.deletion_costs.costs import COST
from tests.e2e.daemon.support import events, node_of, wait_bound, wait_refused
from tests.e2e.daemon.test_outside_data import explain
from tests.e2e.plugins.support import homes, members, per_zone, recorded, scale, wait_rolled_out
from tests.e2e.plugins.test_manual import DOCS, TIDB_CLUSTERS, in_zones, start
from tests.plugins.operators import (
    ADVANCED_SET,
    POD_SET,
    ROLLOUT,
    claim_of,
    definition,
    disk,
    instance,
    job_of,
    owned,
    resource,
    revision_of,
)
from tests.plugins.support import HOST, ZONE, deployment, rules, stateful_set
from tests.plugins.test_tidb import part, tidb_cluster
from tests.plugins.volumes.support import affinity, mounts, storage_class, volume

CHART, POSTGRES, STRIMZI, TIDB = map(
    yaml.safe_load, re.findall(r"```yaml\n(.*?)```", (DOCS / "placing/databases.md").read_text(), re.DOTALL)
)


def custom(plane, manifest, replicas_path=None):
    plane.client.create(definition(manifest["apiVersion"], manifest["kind"], replicas_path))
    return plane.client.create(manifest)


def as_asked(template):
    return {
        "annotations": template["metadata"]["annotations"],
        "schedulerName": template.get("spec", template)["schedulerName"],
    }


def test_cloudnative_pgs_instances_end_in_three_zones_and_follow_its_size(plane):
    volumes = (volume(f"{zone}{i}", nodeAffinity=affinity(ZONE, zone)) for zone in "abc" for i in range(5))
    plane.client.create_all([*in_zones("abc"), storage_class(), *volumes])
    start(plane, "persistentvolume-binder", "job")
    pg = custom(plane, POSTGRES, ".spec.instances")
    asked = as_asked({"metadata": pg["spec"]["inheritedMetadata"], **pg["spec"]})

    def join(name):
        plane.client.create(claim_of(pg, name))
        plane.client.create(job_of(pg, f"{name}-join", name, **asked)[0])
        return wait_for(
            lambda: plane.client.list("Pod", labelSelector=f"job-name={name}-join"), "the Job's pod"
        )[0]["metadata"]["name"]

    for name in ("pg-1", "pg-2", "pg-3"):
        wait_bound(plane, joining := join(name))
        plane.client.patch("Pod", joining, {"status": {"phase": "Succeeded"}}, subresource="status")
        plane.client.create(instance(pg, name, name, **asked))
    assert sorted(wait_bound(plane, f"pg-{i}")[0] for i in (1, 2, 3)) == ["a", "b", "c"]

    wait_refused(plane, fourth := join("pg-4"), "1 of 3 members")
    assert "zone a already holds 1 of 3 members; quorum allows 1 [HighAvailability]" in explain(plane, fourth)
    plane.client.patch("Cluster", "pg", {"spec": {"instances": 5}})
    wait_bound(plane, fourth)
    assert events(plane, "HighAvailabilityCapExceeded") == events(plane, "MisplacedAnnotation") == []


def test_strimzis_controller_is_let_back_into_a_full_zone_and_keeps_its_node_through_a_restart(plane):
    plane.client.create_all([node(f"a{i}", zone="a", cpu="100m") for i in range(3)])
    plane.client.create_all(each for i in range(3) for each in disk(f"data-kafka-{i}", "a"))
    start(plane)
    pods, asked = custom(plane, resource(*POD_SET, "kafka")), as_asked(STRIMZI["spec"]["template"]["pod"])
    plane.client.create_all(
        instance(pods, f"kafka-{i}", f"data-kafka-{i}", annotations={}, nodeName=f"a{i}") for i in (1, 2)
    )
    plane.client.create(rolled := instance(pods, "kafka-0", "data-kafka-0", **asked))
    assert wait_bound(plane, "kafka-0") == "a0"
    wait_for(lambda: events(plane, "HighAvailabilityCapExceeded"), "the warning")

    plane.client.create(pod("broker", cpu="100m"))
    wait_refused(plane, "broker")
    plane.client.delete("Pod", "kafka-0")
    wait_refused(plane, "broker", "the room is held")
    plane.client.create(rolled)
    assert (wait_bound(plane, "kafka-0"), node_of(plane, "broker")) == ("a0", None)


def test_a_rollouts_canary_counts_with_its_stable_pods(plane):
    plane.client.create_all([node("a", cpu=400), node("b")])
    start(plane, "replicaset")
    rollout, one = (
        custom(plane, resource(*ROLLOUT, "web", replicas=2), ".spec.replicas"),
        rules(max_per=f"{HOST}=1"),
    )
    plane.client.create(revision_of(rollout, "stable", 2, one))
    wait_for(lambda: per_zone(plane, "web") == {"a": 1, "b": 1}, "the stable pods")
    plane.client.create(revision_of(rollout, "canary", 1, one))
    [canary] = wait_for(lambda: [each for each in homes(plane, "web") if "canary" in each], "the canary")
    wait_refused(plane, canary, "max-per allows 1")


def test_a_drain_and_a_scale_down_leave_three_members_in_three_zones(plane):
    plane.client.create_all(in_zones("abc"))
    db = plane.client.create(stateful_set(5, ha="quorum", ha_topology_key=ZONE))
    plane.start_kubelet()
    plane.start_controllers("statefulset")
    for i, home in enumerate(["b0", "c0", "a0", "c1", "b1"]):
        wait_for(lambda i=i: f"db-{i}" in homes(plane, "db"), "the member")
        binding = {"metadata": {"name": f"db-{i}"}, "target": {"name": home}}
        plane.client.request("POST", f"/api/v1/namespaces/default/pods/db-{i}/binding", binding)
    plane.start_moorage()
    plane.kubectl("drain", "b0")
    wait_for(lambda: homes(plane, "db").get("db-0") not in (None, "b0"), "member 0 to move")
    scale(plane, db["kind"], "db", 3)
    wait_rolled_out(plane, "StatefulSet", "db")
    assert per_zone(plane, "db") == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize("annotations", [CHART["podAnnotations"], rules(stable="required")])
def test_a_chart_that_gains_the_rules_is_warned_and_then_keeps_every_node(plane, annotations):
    """The patch of `schedulerName` stands for the opt-in, whose own tests have it set by admission."""
    plane.client.create_all(node(f"{zone}0", zone=zone) for zone in "abc")
    start(plane, "statefulset")
    plane.start_kube_scheduler()
    template = pod("db", cpu=3, schedulerName="default-scheduler")
    plane.client.create(workload("StatefulSet", template, 3, updateStrategy={"type": "OnDelete"}))
    wait_rolled_out(plane, "StatefulSet", "db")
    before = homes(plane, "db")
    plane.client.patch(
        "StatefulSet", "db", {"spec": {"template": {"metadata": {"annotations": annotations}}}}
    )
    wait_for(lambda: sorted(recorded(plane).values()) == ["a0", "b0", "c0"], "the records")
    plane.client.create(pod("stray", annotations=annotations, schedulerName="default-scheduler"))
    [warning] = wait_for(lambda: events(plane, "RulesIgnored"), "the warning")
    assert "schedulerName" in warning["message"]

    plane.client.create(node("a1", zone="a", cpu=400))
    # With no partition, the controller now and then makes a member again from the old template.
    rolling = {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}
    moved = {"updateStrategy": rolling, "template": {"spec": {"schedulerName": "moorage"}}}
    plane.client.patch("StatefulSet", "db", {"spec": moved})
    wait_rolled_out(plane, "StatefulSet", "db")
    assert homes(plane, "db") == before


def test_tidb_v2_needs_no_tidb_cluster_and_v1_counts_spares_and_lets_a_member_back(plane):
    plane.client.create_all([*in_zones("abc"), TIDB_CLUSTERS, *disk("pd-basic-pd-1", "a")])
    cluster = tidb_cluster(pd=4)
    plane.client.create({**cluster, "status": {"pd": {"volReplaceInProgress": True}}})
    start(plane)
    plane.client.create(definition(TIDB["apiVersion"], "PD"))
    for name, asked in [
        *((each, as_asked(TIDB["spec"]["template"]["spec"]["overlay"]["pod"])) for each in "xyz"),
        ("plain", {}),
    ]:
        made = part("pd", name, **asked)
        made["metadata"] |= {"name": f"v2-pd-{name}", "generateName": ""}
        made["metadata"]["labels"] |= {
            "pingcap.com/managed-by": "tidb-operator",
            "app.kubernetes.io/instance": "v2",
        }
        plane.client.create(owned(made, plane.client.create(resource(TIDB["apiVersion"], "PD", name))))
        wait_bound(plane, f"v2-pd-{name}")
    assert sorted(node_of(plane, f"v2-pd-{name}")[0] for name in "xyz") == ["a", "b", "c"]

    advanced = resource(*ADVANCED_SET, "basic-pd")
    plane.client.create_all(owned(part("pd", i, nodeName="a0"), advanced) for i in (0, 2))
    plane.client.create(owned(part("pd", 3, nodeSelector={ZONE: "a"}), advanced))
    wait_refused(plane, "basic-pd-3", "2 of 5 members")
    plane.client.create(owned(part("pd", 1, volumes=mounts("pd-basic-pd-1")), advanced))
    assert wait_bound(plane, "basic-pd-1")[0] == "a"


def test_eighteen_replicas_shrink_to_two_in_each_zone_also_after_some_were_replaced(plane):
    plane.client.create_all(
        node(f"{zone}{i}", zone=zone) for zone, nodes in (("a", 6), ("b", 2), ("c", 1)) for i in range(nodes)
    )
    start(plane, "deployment", "replicaset")
    plane.client.create(deployment(18, placement=f"spread={ZONE}"))

    def by_cost():
        costs = ((-int(each["metadata"]["annotations"].get(COST, 1)), each) for each in members(plane, "web"))
        return sorted(costs, key=lambda each: each[0])

    for replaced in (0, 1, 4, 7):
        scale(plane, "Deployment", "web", 18)
        wait_rolled_out(plane, "Deployment", "web")
        gone = [each["metadata"]["name"] for _, each in by_cost()[: 2 * replaced : 2]]
        for name in gone:
            plane.client.delete("Pod", name)
        wait_for(
            lambda: (
                [(at, each["status"]["phase"]) for at, each in by_cost()]
                == [(at, "Running") for at in range(18)]
            ),
            "each pod to have a cost of its own",
        )
        scale(plane, "Deployment", "web", 6)
        wait_rolled_out(plane, "Deployment", "web")
        assert per_zone(plane, "web") == Counter(a=2, b=2, c=2)
