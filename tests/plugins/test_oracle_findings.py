"""Rules that comparing with kube-scheduler 1.34 brought to light. The expected values are its own."""

from moorage.testing import Harness
from moorage.testing.manifests import container, node, pod


def with_pod_level_requests(manifest, **requests):
    manifest["spec"]["resources"] = {"requests": requests}
    return manifest


def fit_score_on_n1(*pods):
    """Of the last pod. On these nodes 100m of CPU and 200Mi of memory are a tenth each."""
    h = Harness()
    h.add(node("n1", cpu=1, memory="2000Mi"), node("n2", cpu=1, memory="2000Mi"), *pods)
    h.run()
    return h.decision(pods[-1]["metadata"]["name"]).node_scores()["n1"]["NodeResourcesFit"]


def test_an_arriving_pod_is_scored_by_its_containers_and_not_its_pod_level_requests():
    assert fit_score_on_n1(with_pod_level_requests(pod("p"), cpu="500m", memory="1000Mi")) == 90


def test_a_placed_pod_counts_with_its_pod_level_requests():
    placed = with_pod_level_requests(pod("placed", nodeName="n1"), cpu="500m", memory="1000Mi")
    assert fit_score_on_n1(placed, pod("p")) == 40


def test_under_pod_level_requests_nothing_stands_in_for_a_resource_that_another_container_names():
    containers = [container("a", memory="400Mi"), container("b")]
    placed = with_pod_level_requests(pod("placed", nodeName="n1", containers=containers), cpu="200m")
    assert fit_score_on_n1(placed, pod("p")) == 70


def test_after_an_infeasible_resize_a_resource_that_the_status_lacks_gets_its_stand_in():
    status = {
        "containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": "100m"}}}],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}],
    }
    placed = {**pod("placed", nodeName="n1", cpu=9, memory="9Gi"), "status": status}
    assert fit_score_on_n1(placed, pod("p")) == 80


def test_nodes_that_a_pod_does_not_name_are_tallied_once():
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
    affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    h = Harness()
    h.add(node("n1", cpu=1), node("n2"), node("n3"), pod("p", cpu=2, affinity={"nodeAffinity": affinity}))

    h.run()

    assert h.message("p").startswith(
        "0/3 nodes are available: 1 Insufficient cpu, 2 node(s) didn't satisfy plugin(s) [NodeAffinity]."
    )
