"""The real kube-scheduler and Moorage's engine give each pod the same node, or the same reasons."""

from moorage.testing import Harness
from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import node, pod
from tests.e2e.differential.verdict import Verdict
from tests.plugins.volumes.support import (
    BOUND,
    DRIVER,
    SELECTED,
    ZONE,
    attachment,
    bound,
    capacity,
    claim,
    csi_driver,
    csi_node,
    reference,
    storage_class,
    user,
    volume,
)

GCE = [{"name": "v", "gcePersistentDisk": {"pdName": "disk"}}]
SCRATCH = [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": claim("v")["spec"]}}}]
EBS = "ebs.csi.aws.com"
CLUSTER = [
    *(node(name, zone=name) for name in "abc"),
    storage_class(),
    storage_class("fast", DRIVER),
    csi_driver(storageCapacity=True),
    capacity("a", "1Ti", maximumVolumeSize="1Gi"),
    capacity("b", "10Gi"),
    csi_node("c", 1, EBS),
]


def ebs(name):
    return {"csi": {"driver": EBS, "volumeHandle": name}}


# Each is a pod's name, which is also that of its claim, and what else there is. At most one node fits.
SCENARIOS = {
    "no-claim": [],
    "immediate": [claim("immediate", of="")],
    "no-class": [claim("no-class", of="absent")],
    "no-volume": [claim("no-volume", metadata={"annotations": BOUND}, volumeName="absent")],
    "bound": bound("bound", on="b"),
    "bound-away": bound("bound-away", on="gone"),
    "zone": bound("zone", labels={ZONE: "x__c"}),
    "beta-zone": bound("beta-zone", labels={"failure-domain.beta.kubernetes.io/zone": "a"}),
    "zone-away": bound("zone-away", labels={ZONE: "x"}),
    "static": [claim("static"), volume("small", "a", "1Gi"), volume("right", "b")],
    "too-large": [claim("too-large", "1Ti")],
    "named": [
        claim("named", of="n"),
        storage_class("n"),
        volume("n", "c", of="n", claimRef=reference("named")),
    ],
    "gold": [
        claim("gold", of="g", volumeAttributesClassName="gold"),
        storage_class("g"),
        volume("g", "a", of="g"),
    ],
    "topology": [claim("topology", of="t"), storage_class("t", "other.example.com", zones="c")],
    "capacity": [claim("capacity", of="fast")],
    "no-capacity": [claim("no-capacity", "11Gi", of="f"), storage_class("f", DRIVER, zones="ab")],
    "selected": [claim("selected", of="fast", metadata={"annotations": {SELECTED: "c"}})],
    "one-pod": [*bound("one-pod", modes=["ReadWriteOncePod"]), user("holder", "one-pod", nodeName="a")],
    "limit": [
        *bound("limit", on="c", source={"awsElasticBlockStore": {"volumeID": "vol-1"}}),
        volume("left", of="none", source=ebs("left")),
        {**attachment("left", "c"), "spec": {**attachment("left", "c")["spec"], "attacher": EBS}},
    ],
    "inline": [pod(f"writer-{name}", nodeName=name, volumes=GCE) for name in "abc"],
    "ephemeral": [],
}
PODS = {name: user(name, name) for name in SCENARIOS}
PODS |= {"inline": pod("inline", volumes=GCE), "ephemeral": pod("ephemeral", volumes=SCRATCH)}


def outcome(node_name, message):
    return node_name or Verdict(None, message, {}).tally()


def kube_schedulers_outcome(client, name):
    """With no controller it never binds a pod that needs a volume, but what it wrote shows its choice."""
    found = client.get("Pod", name)
    if conditions := found["status"].get("conditions"):
        return outcome(found["spec"].get("nodeName"), conditions[0].get("message"))
    for each in client.list("PersistentVolume"):
        if each["spec"].get("claimRef", {}).get("name") == name and each["spec"]["claimRef"].get("uid"):
            return each["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0][
                "values"
            ][0]
    claims = client.list("PersistentVolumeClaim", fieldSelector=f"metadata.name={name}")
    given = SCENARIOS[name] and SCENARIOS[name][0]["metadata"].get("annotations")
    return claims and not given and claims[0]["metadata"].get("annotations", {}).get(SELECTED)


def test_kube_scheduler_agrees_on_every_scenario(plane):
    client, h = plane.client, Harness()
    for stored in client.create_all(
        [*CLUSTER, *(each for objects in SCENARIOS.values() for each in objects)]
    ):
        if stored["kind"] == "PersistentVolume":
            available = {"status": {"phase": "Available"}}
            stored = client.patch(stored["kind"], stored["metadata"]["name"], available, subresource="status")
        h.add(stored)
    h.add(*client.create_all(PODS.values()))
    h.run()
    ours = {name: outcome(h.node_of(name), h.message(name)) for name in PODS}

    plane.start_kube_scheduler({"profiles": [{"schedulerName": "moorage"}]}).wait_ready()
    theirs = {name: wait_for(lambda name=name: kube_schedulers_outcome(client, name), name) for name in PODS}
    assert ours == theirs
