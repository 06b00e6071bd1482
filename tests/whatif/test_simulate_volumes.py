from moorage.testing.manifests import controlled_by, node, pod, workload
from tests.whatif.support import ZONE, homes, simulated, thing

NODES = [node("a", zone="a", cpu=64), node("b", zone="b", cpu=2)]  # Scores alone choose a.
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
DB = workload(
    "StatefulSet", pod("db", cpu=1), 1, volumeClaimTemplates=[{"metadata": {"name": "d"}, "spec": CLAIM}]
)
SCRATCH = pod("p", cpu=1, volumes=[{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM}}}])


def default_class(**fields):
    made = thing("storage.k8s.io/v1", "StorageClass", "fast", provisioner="example.com/disk", **fields)
    made["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    return made


def test_an_immediate_claim_gets_a_volume_where_its_class_allows_and_that_is_said():
    only_b = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]
    outcome = simulated(*NODES, default_class(allowedTopologies=only_b), DB, SCRATCH)
    assert homes(outcome) == {"db-0": "b", "p": "b"}
    assert "2 claims of an Immediate class" in outcome["notes"][0]


def test_a_claim_takes_a_volume_that_is_there_and_without_one_its_pod_waits():
    in_b = {
        "required": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}]
        }
    }
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}, "nodeAffinity": in_b}
    assert homes(simulated(*NODES, thing("v1", "PersistentVolume", "v", spec=spec), DB)) == {"db-0": "b"}
    outcome = simulated(*NODES, DB)
    assert homes(outcome) == {"db-0": None}
    assert "default/d-db-0" in outcome["notes"][0]


def test_a_volume_stays_in_a_lost_zone_but_an_ephemeral_one_is_made_anew():
    scratch = {
        **SCRATCH,
        "metadata": {"name": "p", "ownerReferences": [controlled_by(thing("example.com/v1", "App", "p"))]},
    }
    given = [*NODES, default_class(volumeBindingMode="WaitForFirstConsumer"), DB, scratch]
    assert homes(simulated(*given)) == {"db-0": "a", "p": "a"}
    outcome = simulated(*given, flags=["--lose", f"{ZONE}=a"])
    assert homes(outcome) == {"db-0": None, "p": "b"}
    assert any("PersistentVolume's node affinity" in each["message"] for each in outcome["pods"])
