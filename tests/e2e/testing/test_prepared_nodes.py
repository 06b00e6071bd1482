"""The example PreparedNodes in the daemon, against a real API server. The test plays the outside system."""

import json
import re
from pathlib import Path

import pytest
import yaml

from moorage.testing import node, pod
from moorage.testing.control_plane import wait_for
from moorage_examples import prepared_nodes

MANIFESTS = Path(__file__).parents[3] / "plugins" / "examples" / "node-preparations.yaml"
[RIGHTS] = (
    each["rules"] for each in yaml.safe_load_all(MANIFESTS.read_text()) if each["kind"] == "ClusterRole"
)
LONG_BACKOFF = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "podInitialBackoffSeconds": 600,
    "podMaxBackoffSeconds": 600,
}


@pytest.mark.rights(*RIGHTS)
def test_a_pod_waits_for_two_preparations_and_pays_no_backoff(plane, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(LONG_BACKOFF))
    client = plane.client
    plane.kubectl("apply", "-f", MANIFESTS)
    plane.kubectl("wait", "--for=condition=Established", "crd/nodepreparations.example.com")
    client.create_all([node("n1"), node("n2")])
    moorage = plane.start_moorage("--plugin", prepared_nodes.__file__, "--config", config).wait_ready()
    db = client.create(pod("db", cpu=1, annotations={prepared_nodes.ANNOTATION: ""}))

    def prepare_when_asked(name, meanwhile=()):
        wanted = {"nodeName": name}
        wait_for(lambda: [each["spec"] for each in client.list("NodePreparation")] == [wanted], name)
        assert "nodeName" not in client.get("Pod", "db")["spec"]
        for each in meanwhile:
            client.create(each)
            wait_for(lambda: 'cache_size{type="pods"} 1' in moorage.get("/metrics"), "it to be seen")
        client.patch("NodePreparation", db["metadata"]["uid"], {"status": wanted}, subresource="status")

    prepare_when_asked("n1", meanwhile=[pod("squatter", cpu=4, nodeName="n1")])
    prepare_when_asked("n2")
    assert wait_for(lambda: client.get("Pod", "db")["spec"].get("nodeName"), "db to be bound") == "n2"
    metrics = moorage.get("/metrics")

    # An idle scheduler takes pods out of backoff early, so a quick binding alone would prove nothing.
    moves = re.findall(r'queue_incoming_pods_total\{event="(\w+)",queue="(\w+)"\} (\d+)', metrics)
    assert [move for move in moves if move[1] == "backoff"] == []
    assert sum(int(count) for _, queue, count in moves if queue == "active") == 3  # Once new, twice woken.
