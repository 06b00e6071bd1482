"""What the rules' tests ask of workloads and records on a real server."""

import json
from collections import Counter

from prometheus_client.parser import text_string_to_metric_families

from moorage.testing.control_plane import wait_for
from moorage_plugins.stable_scheduling.node_records import DATA_KEY, LABEL

RECORDS_NAMESPACE = "kube-system"


def members(plane, app):
    pods = plane.client.list("Pod", labelSelector=f"app={app}")
    return [
        each
        for each in pods
        if "deletionTimestamp" not in each["metadata"] and each["status"]["phase"] != "Failed"
    ]


def homes(plane, app):
    return {each["metadata"]["name"]: each["spec"].get("nodeName") for each in members(plane, app)}


def per_zone(plane, app):
    """These tests begin a node's name with its zone's one letter."""
    return Counter(name[0] for name in homes(plane, app).values() if name)


def wait_rolled_out(plane, kind, name):
    def done():
        workload = plane.client.get(kind, name)
        status, wanted = workload["status"], workload["spec"]["replicas"]
        counts = {status.get(field, 0) for field in ("replicas", "updatedReplicas", "readyReplicas")}
        return status.get("observedGeneration") == workload["metadata"]["generation"] and counts == {wanted}

    wait_for(done, f"{kind} {name} to be rolled out")


def begin_rollout(plane, kind, name, version):
    template = {"metadata": {"annotations": {"example.com/version": version}}}
    plane.client.patch(kind, name, {"spec": {"template": template}})


def scale(plane, kind, name, replicas):
    plane.client.patch(kind, name, {"spec": {"replicas": replicas}})


def records(plane):
    return plane.client.list("ConfigMap", RECORDS_NAMESPACE, labelSelector=LABEL)


def recorded(plane):
    contents = [json.loads(each["data"][DATA_KEY]) for each in records(plane)]
    return {name: node for content in contents for name, node in content["nodes"].items()}


def config_map_writes(plane):
    """As the server counts them, since a write that changes nothing leaves no other trace."""
    lines = plane.client.request("GET", "/metrics", accept="text/plain").splitlines()
    requests = "\n".join(line for line in lines if line.startswith("apiserver_request_total"))
    return sum(
        sample.value
        for family in text_string_to_metric_families(requests)
        for sample in family.samples
        if sample.labels["resource"] == "configmaps" and sample.labels["verb"] not in ("GET", "LIST", "WATCH")
    )
