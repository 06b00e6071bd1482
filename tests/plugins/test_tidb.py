"""Pods as TiDB Operator v1 makes them, with no annotation of ours."""

import pytest

from moorage.testing import pod
from tests.plugins.support import HOST, ZONE, in_zones, rules, spread


def tidb_cluster(pd=3, tikv=3, annotations=None, **status):
    metadata = {
        "name": "basic",
        "namespace": "default",
        "annotations": {"pingcap.com/ha-topology-key": ZONE, **(annotations or {})},
    }
    spec = {"pd": {"replicas": pd}, "tikv": {"replicas": tikv}, "tidb": {"replicas": 2}}
    return {
        "apiVersion": "pingcap.com/v1alpha1",
        "kind": "TidbCluster",
        "metadata": metadata,
        "spec": spec,
        "status": status,
    }


def part(component, ordinal, **fields):
    labels = {"managed-by": "tidb-operator", "instance": "helm-release", "component": component}
    made = pod(
        f"basic-{component}-{ordinal}",
        cpu="100m",
        labels={f"app.kubernetes.io/{key}": value for key, value in labels.items()},
        **fields,
    )
    made["metadata"]["generateName"] = f"basic-{component}-"
    return made


def run(h, *manifests):
    h.add(*manifests)
    h.run()
    return h


@pytest.mark.parametrize(("component", "counts"), [("pd", {"a": 2, "b": 2}), ("tikv", {"a": 1, "b": 1})])
def test_pd_keeps_a_quorum_and_tikv_three_copies(component, counts):
    assert spread(run(in_zones("ab"), tidb_cluster(5, 5), *(part(component, i) for i in range(5)))) == counts


def test_the_key_is_the_host_unless_the_cluster_names_another():
    cluster = tidb_cluster(annotations={"pingcap.com/ha-topology-key": None})
    assert spread(run(in_zones("a"), cluster, *(part("pd", i) for i in range(3))), HOST) == {"a0": 1, "a1": 1}


def test_pods_wait_for_their_tidb_cluster_to_be_seen():
    h = run(in_zones("a"), part("pd", 0))
    assert "TidbCluster default/basic" in h.message("basic-pd-0")
    assert run(h, tidb_cluster()).node_of("basic-pd-0")


@pytest.mark.parametrize(
    ("component", "change"),
    [
        (
            "pd",
            {"status": {"pd": {"failureMembers": {"m": {"podName": "basic-pd-1", "memberDeleted": True}}}}},
        ),
        ("tikv", {"status": {"tikv": {"failureStores": {"7": {"podName": "basic-tikv-1"}}}}}),
        ("pd", {"metadata": {"annotations": {"pd.tidb.pingcap.com/delete-slots": "[1]"}}}),
    ],
)
def test_a_failed_or_unwanted_member_gives_its_place_to_the_replacement(component, change):
    running = [part(component, i, nodeName=f"{zone}0") for i, zone in enumerate("abc")]
    h = run(in_zones("abc"), tidb_cluster(), *running, part(component, 3))
    assert h.node_of(f"basic-{component}-3") is None
    h.patch(tidb_cluster(), **change)
    assert run(h).node_of(f"basic-{component}-3")[0] == "b"


def test_tidb_returns_to_the_node_in_the_clusters_status():
    cluster = tidb_cluster(tidb={"members": {"basic-tidb-0": {"node": "b1"}}})
    assert run(in_zones("ab"), cluster, part("tidb", 0)).node_of("basic-tidb-0") == "b1"


@pytest.mark.parametrize(("ha", "running"), [("off", 3), ("copies=5", 3), ("quorum", 1)])
def test_an_annotation_overrides_the_table(ha, running):
    h = run(in_zones("a"), tidb_cluster(), *(part("tikv", i, annotations=rules(ha=ha)) for i in range(3)))
    assert spread(h) == {"a": running}
