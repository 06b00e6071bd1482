"""`simulate` and `explain` say what the daemon then does, and write nothing."""

import json
import random
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest
import yaml

from moorage.framework.documents import read_documents
from moorage.testing import Harness
from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import container, member, node, pod, workload
from moorage.whatif.world import kinds_read_by
from tests.e2e.daemon.support import service_account_token, wait_bound, write_kubeconfig
from tests.e2e.differential.nodes import random_node
from tests.e2e.differential.pods import TRAITS, other_namespace, random_pod
from tests.e2e.differential.vocabulary import RUNTIME_CLASS
from tests.e2e.plugins.test_manual import DOCS
from tests.whatif.support import ZONE, homes, run, simulated, thing


def explained(kubeconfig, name, *flags):
    command = [sys.executable, "-m", "moorage", "explain", name, "--kubeconfig", kubeconfig, *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture
def reader(plane, tmp_path):
    """A kubeconfig whose user may list, and do nothing else."""
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]
    return write_kubeconfig(tmp_path / "reader", plane, token=service_account_token(plane, "reader", rules))


def versions(plane):
    objects = (each for kind in ("Pod", "Node", "Event") for each in plane.client.list(kind, "default"))
    return {each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in objects}


def random_cluster(seed):
    rng = random.Random(seed)
    names = [f"node-{i}" for i in range(12)]
    # Pods of the same second are queued as they are listed, and only in one namespace is that the files' order.
    traits = [trait for trait in TRAITS if trait is not other_namespace]
    pods = [random_pod(rng, f"pod-{i:02}", names, traits)[0] for i in range(50)]
    for each in rng.sample(pods, 6):
        each["metadata"]["labels"]["app"] = "spread"
        rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}
        each["spec"]["topologySpreadConstraints"] = [
            {**rule, "labelSelector": {"matchLabels": {"app": "spread"}}}
        ]
    # What follows is filled in by the server, and so must be by `simulate`.
    limits = {"name": "app", "image": "x", "resources": {"limits": {"cpu": "700m"}}}
    ported = container(ports=[{"containerPort": 9000}])
    pods += [pod(f"pod-limits-{i}", containers=[limits], priorityClassName="first") for i in range(4)]
    pods += [pod(f"pod-network-{i}", containers=[ported], hostNetwork=True) for i in range(4)]
    pods += [pod(f"pod-whole-{i}") for i in range(4)]
    for each in pods[-4:]:
        each["spec"]["resources"] = {"limits": {"cpu": "900m"}}
    first = thing("scheduling.k8s.io/v1", "PriorityClass", "first", value=5, preemptionPolicy="Never")
    return [RUNTIME_CLASS, first, *(random_node(rng, name) for name in names), *pods]


def daemons_answers(plane):
    pods = plane.client.list("Pod")
    answered = all(each["status"].get("conditions") for each in pods)
    return answered and {each["metadata"]["name"]: each["spec"].get("nodeName") for each in pods}


@pytest.mark.parametrize("seed", range(2))
def test_simulate_places_as_a_fresh_daemon_does_from_files_a_dump_and_the_cluster(plane, reader, seed):
    manifests = random_cluster(seed)
    for manifest in manifests:
        stored = plane.client.create(manifest)
        if manifest["kind"] == "Pod" and "resources" not in stored["spec"]:
            manifest["spec"].pop("resources", None)  # A 1.33 server drops pod-level resources.
    before = versions(plane)
    answers = [homes(simulated(*manifests))]
    for form in ("json", "yaml"):
        dump = plane.kubectl("get", "nodes,pods", "-A", "-o", form)
        answers.append(homes(json.loads(run("-f", "-", "-o", "json", stdin=dump).stdout)))
    answers.append(homes(json.loads(run("--live", "--kubeconfig", reader, "-o", "json").stdout)))
    assert versions(plane) == before
    plane.start_moorage()
    real = answers[0]
    assert answers == [real] * 4
    # A pod with affinity may be refused first and placed later, so the first answers are not the last.
    wait_for(lambda: daemons_answers(plane) == real, "the daemon to place every pod as simulate did")
    assert None in real.values()
    assert len(set(real.values())) > 5


def test_files_go_on_top_of_the_live_cluster(plane, reader):
    plane.client.create_all([node("a"), node("b"), pod("there", cpu=3, nodeName="a")])
    given = yaml.safe_dump_all([pod("new", cpu=2), pod("there", cpu=3)])
    done = run("--live", "-f", "-", "--kubeconfig", reader, "-o", "json", stdin=given)
    assert homes(json.loads(done.stdout)) == {"new": "b"}


def test_explain_names_the_node_that_the_daemon_then_picks_and_writes_nothing(plane):
    nodes = [node("small", cpu=2), node("large-1", cpu=16), node("large-2", cpu=16)]
    plane.client.create_all([*nodes, pod("p", cpu=1), pod("huge", cpu="16300m")])
    before = versions(plane)
    answer = json.loads(explained(plane.kubeconfig, "p", "-o", "json"))
    assert sorted(answer["tied"]) == ["large-1", "large-2"]
    assert "large-1 lacks only 300m of CPU" in explained(plane.kubeconfig, "default/huge")
    assert versions(plane) == before
    plane.start_moorage()
    assert wait_bound(plane, "p") == answer["node"]
    assert explained(plane.kubeconfig, "p").startswith(f"default/p is on {answer['node']}.\nRecorded then: ")


def test_a_tenants_workload_with_too_many_replicas_is_named_and_stops_no_simulation(plane):
    plane.client.create_all([node("n1"), workload("Deployment", pod("vast"), 200_000)])
    command = [sys.executable, "-m", "moorage", "simulate", "--live", "--kubeconfig", plane.kubeconfig]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "Deployment default/vast are too many" in done.stdout) == (0, True)


SCALARS = [
    "y",
    "n",
    "Off",
    "~",
    "08",
    "010",
    "0o17",
    "0x1F",
    "1_000",
    "1e+06",
    ".5",
    "12:30",
    "2026-01-02",
    "0x" + "f" * 20,
    "1e999",
    "-0b11",
    "yEs",
]


def test_yaml_means_what_it_does_to_kubectl(plane, tmp_path):
    merges = "  a: &a {p: 1, q: 1}\n  b: &b {p: 2, r: 2}\n  c: {p: 0, <<: [*a, *b], q: 3}\n  y: key\n"
    head = "apiVersion: example.com/v1\nkind: Any\nmetadata: {name: x}"
    text = f"{head}\nspec:\n{merges}  list: [{', '.join(SCALARS)}]\n"
    (file := tmp_path / "any.yaml").write_text(text)
    theirs = json.loads(plane.kubectl("label", "--local", "-f", file, "k=v", "-o", "json"))
    assert read_documents(file, max_bytes=9999)[0]["spec"] == theirs["spec"]


def test_the_dump_in_the_manual_has_every_kind_that_is_read():
    [listed] = re.findall(r"^kubectl get (\S+) -A", (DOCS / "what-if/simulate.md").read_text(), re.MULTILINE)
    read = {each.kind.kind for each in kinds_read_by(Harness().engine)}
    built_in = {
        each.plural
        for each in read
        if each.api_version.partition("/")[0].endswith(("v1", "apps", "batch", "policy", ".k8s.io"))
    }
    assert set(listed.split(",")) == built_in - {
        "devicetaintrules",
        "podgroups",
    }  # Not every server has these.


def test_explain_takes_a_workload_sums_up_a_namespace_and_misses_a_scheduler(plane):
    web = plane.client.create(workload("ReplicaSet", pod("web", cpu=9), 2))
    plane.client.create_all([node("a"), member(web, "x"), member(web, "y"), pod("fits")])
    assert "default/web-x is Pending" in explained(plane.kubeconfig, "rs/web")
    assert "Nobody holds the Lease moorage" in explained(plane.kubeconfig, "fits")
    causes = json.loads(explained(plane.kubeconfig, "--output=json"))["causes"]
    assert [(each["cause"][:16], each["pods"]) for each in causes] == [
        ("Insufficient cpu", ["web-x", "web-y"]),
        ("Nobody holds the", ["fits"]),
    ]

    held = {
        "holderIdentity": "x",
        "leaseDurationSeconds": 600,
        "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
    }
    plane.client.create(thing("coordination.k8s.io/v1", "Lease", "moorage", spec=held))
    assert "Nobody holds" not in explained(plane.kubeconfig, "fits")
