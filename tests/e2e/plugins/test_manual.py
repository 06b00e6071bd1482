"""The manifests of the rules' pages, applied with kubectl, do what the pages say."""

import re
from collections import Counter
from pathlib import Path

import yaml

from moorage.testing import node
from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import workload
from moorage_plugins.stable_scheduling.node_records import DATA_KEY
from tests.e2e.daemon.support import events, logged, wait_bound, wait_refused
from tests.e2e.plugins.support import begin_rollout, homes, per_zone, records, scale, wait_rolled_out
from tests.plugins.test_tidb import part

DOCS = Path(__file__).parents[3] / "docs"

TIDB_CLUSTERS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "tidbclusters.pingcap.com"},
    "spec": {
        "group": "pingcap.com",
        "scope": "Namespaced",
        "names": {"kind": "TidbCluster", "plural": "tidbclusters"},
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


def example(page):
    return re.search(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def apply(plane, page):
    plane.kubectl("apply", "-f", "-", stdin=example(page))


def start(plane, *controllers):
    moorage = plane.start_moorage()
    plane.start_controllers(*controllers)
    plane.start_kubelet()
    return moorage


def in_zones(zones):
    """Scores alone would put every pod in zone a."""
    return [node(f"{zone}{i}", zone=zone, cpu=400 if zone == "a" else 4) for zone in zones for i in range(2)]


def test_the_fifth_etcd_member_waits_for_a_third_zone(plane):
    plane.client.create_all(in_zones("ab"))
    start(plane, "statefulset")
    apply(plane, "placing/high-availability.md")

    wait_for(lambda: "etcd-4" in homes(plane, "etcd"), "the fifth member")
    printed = re.search(r"^0/4 nodes.*", (DOCS / "placing/high-availability.md").read_text(), re.MULTILINE)[0]
    assert wait_refused(plane, "etcd-4")["message"].startswith(printed)
    wait_for(lambda: events(plane, "AutoscalerWillNotHelp"), "the warning")
    plane.client.create_all(in_zones("c"))
    wait_rolled_out(plane, "StatefulSet", "etcd")
    assert per_zone(plane, "etcd") == {"a": 2, "b": 2, "c": 1}


def test_the_cache_returns_to_its_nodes_and_its_record_is_as_printed(plane):
    printed = yaml.safe_load(example("placing/stable-records.md"))
    plane.client.create(node("node-7"))
    start(plane, "statefulset")
    apply(plane, "placing/stable-scheduling.md")
    wait_rolled_out(plane, "StatefulSet", "cache")

    plane.client.create(node("roomy", cpu=400))
    begin_rollout(plane, "StatefulSet", "cache", "2")
    wait_rolled_out(plane, "StatefulSet", "cache")

    assert set(homes(plane, "cache").values()) == {"node-7"}
    [record] = wait_for(lambda: records(plane), "the record")
    assert record["data"] == {DATA_KEY: printed["data"][DATA_KEY]}
    assert printed["metadata"].items() <= record["metadata"].items()


def test_web_is_shared_two_to_one_and_packed_into_racks_up_to_the_limit(plane):
    plane.client.create_all(
        node(f"{site}-{rack}-{i}", labels={"example.com/datacenter": site, "example.com/rack": rack})
        for site in ("east", "west")
        for rack in ("r1", "r2")
        for i in range(2)
    )
    start(plane, "deployment", "replicaset")
    apply(plane, "placing/placement-tree.md")
    wait_rolled_out(plane, "Deployment", "web")

    racks = Counter(name.rpartition("-")[0] for name in homes(plane, "web").values())
    assert sorted((rack[:4], count) for rack, count in racks.items()) == [
        ("east", 2),
        ("east", 4),
        ("west", 3),
    ]
    assert max(Counter(homes(plane, "web").values()).values()) == 2


def test_a_tidb_cluster_is_placed_when_its_crd_is_installed_while_the_scheduler_runs(plane):
    plane.client.create_all(in_zones("abc"))
    moorage = start(plane, "statefulset").wait_ready()
    lacking = logged(moorage, "the server lacks this kind; taking it as empty")
    assert "TidbCluster" in [line["kind"] for line in lacking]
    spec = yaml.safe_load(example("placing/tidb.md"))["spec"]
    for component in ("pd", "tikv", "tidb"):  # As the operator makes them, less the volumes.
        template = part(component, 0, schedulerName=spec["schedulerName"])
        template["metadata"]["name"] = f"basic-{component}"
        replicas = 0 if component == "tidb" else spec[component]["replicas"]
        plane.client.create(workload("StatefulSet", template, replicas, podManagementPolicy="Parallel"))
    wait_for(lambda: "basic-pd-0" in homes(plane, "basic-pd"), "the first pod")
    wait_refused(plane, "basic-pd-0", "TidbCluster default/basic")

    plane.client.create(TIDB_CLUSTERS)
    plane.client.resource("TidbCluster")
    apply(plane, "placing/tidb.md")
    plane.client.patch(
        "TidbCluster", "basic", {"status": {"tidb": {"members": {"basic-tidb-0": {"node": "c1"}}}}}
    )

    wait_rolled_out(plane, "StatefulSet", "basic-pd")
    wait_rolled_out(plane, "StatefulSet", "basic-tikv")
    assert per_zone(plane, "basic-pd") == {"a": 1, "b": 1, "c": 1}
    assert per_zone(plane, "basic-tikv") == {"a": 2, "b": 2, "c": 2}

    # A failover. Its change to the TidbCluster follows the one above, so that too is known once this works.
    zone = homes(plane, "basic-pd")["basic-pd-1"][0]
    scale(plane, "StatefulSet", "basic-pd", 4)
    wait_for(lambda: "basic-pd-3" in homes(plane, "basic-pd"), "the replacement")
    wait_refused(plane, "basic-pd-3", "quorum allows 1")
    failed = {"basic-pd-1": {"podName": "basic-pd-1", "memberDeleted": True}}
    plane.client.patch("TidbCluster", "basic", {"status": {"pd": {"failureMembers": failed}}})
    assert wait_bound(plane, "basic-pd-3")[0] == zone

    scale(plane, "StatefulSet", "basic-tidb", 1)
    wait_rolled_out(plane, "StatefulSet", "basic-tidb")
    assert homes(plane, "basic-tidb") == {"basic-tidb-0": "c1"}
