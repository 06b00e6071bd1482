import json
import re
import shlex
from collections import Counter
from pathlib import Path

import pytest
from typer.testing import CliRunner

from moorage.cli import app
from moorage.testing.manifests import container, controlled_by, member, node, pod, workload
from tests.whatif.support import ZONE, homes, run, simulated, stored, thing

ROOT = Path(__file__).parents[2]
HOST = "kubernetes.io/hostname"
QUORUM = {"moorage.dev/ha": "quorum"}


def placed(*manifests):
    return sum(each is not None for each in homes(simulated(*manifests)).values())


def limited(cpu, **fields):
    return {"name": "app", "resources": {"limits": {"cpu": cpu}}, **fields}


def test_the_json_and_the_exit_code():
    outcome = simulated(node("n"), pod("fits", cpu=3, schedulerName="other"), pod("waits", cpu=3))
    assert outcome.keys() >= {"pods", "evictions", "loss", "headroom", "notes", "spreads"}
    assert outcome["pods"][0].keys() == {"namespace", "name", "node", "message", "group", "pendingBefore"}
    assert homes(outcome) == {"fits": "n", "waits": None}
    assert outcome["pods"][1]["message"].startswith("0/1 nodes are available: 1 Insufficient cpu.")


def test_each_kind_of_workload_makes_its_pods_and_other_kinds_are_passed_over():
    job = {**workload("Job", pod("job"), 0, parallelism=5, completions=2), "apiVersion": "batch/v1"}
    done = {**job, "metadata": {"name": "done"}, "status": {"succeeded": 2}}
    sets = [workload(kind, pod(kind.lower()), 3) for kind in ("Deployment", "ReplicaSet", "DaemonSet")]
    database = workload("StatefulSet", pod("db"), 2, ordinals={"start": 5})
    outcome = simulated(node("n"), job, done, *sets, database, thing("v1", "Secret", "s", data=7))
    groups = Counter(each["group"].split()[0] for each in outcome["pods"])
    assert groups == {"Job": 2, "Deployment": 3, "ReplicaSet": 3, "DaemonSet": 1, "StatefulSet": 2}
    assert {"db-5", "db-6"} < homes(outcome).keys()
    assert outcome["notes"] == ["Passed over: 1 Secret."]


def test_a_workload_adds_only_its_missing_pods():
    web, db = workload("Deployment", pod("web"), 4), workload("StatefulSet", pod("db"), 3)
    revision = {**web, "kind": "ReplicaSet", "metadata": {"name": "web-x", "namespace": "default"}}
    revision["metadata"]["ownerReferences"] = [controlled_by(web)]
    failed = {**member(revision, "f", nodeName="n"), "status": {"phase": "Failed"}}
    orphan = pod("orphan", labels={"app": "web"}, nodeName="n")
    there = [member(revision, "a", nodeName="n"), failed, orphan, member(db, 1, nodeName="n")]
    for revisions in ([revision], []):
        names = homes(simulated(node("n"), web, db, *revisions, *there))
        assert [re.sub(r"^web-.*", "web", name) for name in names] == ["web", "web", "db-0", "db-2"]


def test_a_file_is_applied_over_a_dump_and_keeps_what_it_leaves_out():
    old, new = (
        workload("Deployment", pod("web", nodeSelector={"a": "b"}), 3),
        workload("Deployment", pod("web"), 0),
    )
    del new["spec"]["replicas"]
    outcome = simulated(node("n"), stored(old), stored(pod("p", nodeName="n")), new, pod("p"))
    assert list(homes(outcome).values()) == ["n"] * 3


def test_daemons_go_first_and_only_to_their_nodes_cordoned_or_not():
    tainted = node("tainted", taints=[{"key": "k", "effect": "NoSchedule"}])
    daemons = workload("DaemonSet", pod("d", cpu=2), 0)
    outcome = simulated(node("n"), node("cordoned", unschedulable=True), tainted, pod("p", cpu=3), daemons)
    assert homes(outcome) == {"p": None, "d-n": "n", "d-cordoned": "cordoned"}


LIMITS = {"limits": [{"type": "Container", "default": {"cpu": 2}}]}
APART = {"topologyKey": HOST, "labelSelector": {}, "mismatchLabelKeys": ["app"]}


@pytest.mark.parametrize(
    ("spec", "more", "fitting"),
    [
        ({}, [], 5),
        ({"containers": [limited(2)]}, [], 2),
        ({"initContainers": [limited(3)]}, [], 1),
        ({"resources": {"limits": {"cpu": 2}}}, [], 2),
        ({"resources": {"limits": {"cpu": 2}}, "containers": [container(cpu=1)]}, [], 4),
        ({"hostNetwork": True, "containers": [container(ports=[{"containerPort": 80}])]}, [], 1),
        ({}, [thing("v1", "LimitRange", "l", spec=LIMITS)], 2),
        (
            {"runtimeClassName": "vm"},
            [thing("node.k8s.io/v1", "RuntimeClass", "vm", overhead={"podFixed": {"cpu": 1}})],
            4,
        ),
        (
            {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}},
            [],
            5,
        ),
    ],
)
def test_what_the_api_server_fills_in_counts(spec, more, fitting):
    template = pod("web")
    template["spec"] |= spec
    assert placed(node("n"), workload("Deployment", template, 5), *more) == fitting


def test_a_namespace_has_its_name_as_a_label():
    term = {
        "topologyKey": HOST,
        "labelSelector": {},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "x"}},
    }
    near = pod("p", affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    assert homes(simulated(node("a"), node("b"), pod("q", namespace="x", nodeName="b"), near)) == {"p": "b"}


@pytest.mark.parametrize(
    ("name", "policy", "evicts"),
    [
        ("high", "PreemptLowerPriority", True),
        ("high", "Never", False),
        ("system-node-critical", "Never", True),
    ],
)
def test_priority_comes_from_the_class_and_a_victim_is_made_again(name, policy, evicts):
    high = thing("scheduling.k8s.io/v1", "PriorityClass", "high", value=9, preemptionPolicy=policy)
    db = workload("StatefulSet", pod("db", cpu=3), 1)
    urgent = pod("p", cpu=3, priorityClassName=name)
    outcome = simulated(node("n"), high, db, member(db, 0, nodeName="n"), urgent)
    assert homes(outcome) == ({"p": "n", "db-0": None} if evicts else {"p": None})
    assert outcome["evictions"] == [{"pod": "default/db-0", "node": "n", "preemptor": "default/p"}] * evicts


def test_gates_time_outs_and_failing_plugins_all_end_with_a_message(tmp_path):
    plugin = tmp_path / "awkward.py"
    plugin.write_text(
        "from moorage import Plugin, Status\n"
        "class Awkward(Plugin):\n"
        "    def permit(self, pod, node):\n"
        "        return Status.wait(30) if pod.name == 'waits' else 1 / 0\n"
        "    async def pre_bind(self, pod, node, api): ...\n"
    )
    pods = [pod("waits"), pod("fails"), pod("gated", schedulingGates=[{"name": "g"}])]
    outcome = simulated(node("n"), *pods, flags=["--plugin", plugin])
    for each, text in zip(outcome["pods"], ["timeout", "ZeroDivisionError", "gates: [g]"], strict=True):
        assert text in each["message"]
    assert "binding hooks and background tasks of Awkward were not run" in outcome["notes"][-1]


def test_an_outsiders_kind_is_read(tmp_path):
    plugin = tmp_path / "racks.py"
    plugin.write_text(
        "from typing import ClassVar\n"
        "from moorage import Kind, Object, Plugin, Status, Watch\n"
        "class Rack(Object):\n"
        "    kind: ClassVar[Kind] = Kind('example.com/v1', 'Rack', 'racks', namespaced=False)\n"
        "class Racked(Plugin):\n"
        "    def watches(self): return [Watch(Rack)]\n"
        "    def filter(self, pod, node):\n"
        "        return None if self.cluster.get(Rack, node.name) else Status.unschedulable('no rack')\n"
    )
    given = [node("a"), node("b"), thing("example.com/v1", "Rack", "b"), pod("p")]
    assert homes(simulated(*given, flags=["--plugin", plugin])) == {"p": "b"}


def test_losing_a_zone_names_the_groups_that_lose_quorum_and_what_stays_pending():
    nodes = [node(name, zone=name[0]) for name in ("a1", "a2", "b1")]
    db = workload("StatefulSet", pod("db", annotations=QUORUM), 3, podManagementPolicy="Parallel")
    given = [*nodes, db, workload("DaemonSet", pod("d"), 0), pod("bare", nodeName="a1")]
    outcome = simulated(*given, flags=["--lose", f"{ZONE} in (a, z)"])
    assert outcome["loss"]["nodes"] == ["a1", "a2"]
    assert outcome["loss"]["groups"][0] == {
        "namespace": "default",
        "group": "StatefulSet db",
        "size": 3,
        "survivors": 1,
        "recovered": 1,
        "needsQuorum": True,
        "losesQuorum": True,
    }
    assert Counter(homes(outcome).values()) == {"b1": 2, None: 2}
    assert outcome["loss"]["lost"] == ["default/bare"]
    spared = simulated(*given, flags=["--lose", f"{ZONE}!=a"])
    assert [each["losesQuorum"] for each in spared["loss"]["groups"]] == [False]


def test_a_pod_that_was_pending_before_the_loss_gets_the_reasons_of_after_it():
    given = [node("a"), node("b", cpu=16, unschedulable=True), pod("p", cpu=9)]
    [waiting] = simulated(*given, flags=["--lose", f"{HOST}=b"])["pods"]
    assert waiting["message"].startswith("0/1 nodes are available: 1 Insufficient cpu.")


def test_headroom_counts_free_room_only_and_says_what_stops_the_next():
    web = workload("Deployment", pod("web", cpu=1, priority=9), 2)
    outcome = simulated(node("a"), node("b"), pod("low", cpu=1), web, flags=["--headroom", "deploy/web"])
    assert outcome["headroom"] == {
        "workload": "Deployment default/web",
        "replicas": 5,
        "stoppedBy": "0/2 nodes are available: 2 Insufficient cpu.",
    }
    assert (len(outcome["pods"]), outcome["evictions"]) == (3, [])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--lose", "zone=a"], f"did you mean {ZONE}?"),
        (["--lose", f"{ZONE}=b"], "is one of a"),
        (["--lose", "a=b=c"], "is not a label selector"),
        (["--lose", ""], "is empty"),
        (["--lose", f"{ZONE}=b", "--lose", f"{ZONE}=a"], "--lose may be given only once"),
        (["--headroom", "deploy/db", "--headroom", "deploy/web"], "--headroom may be given only once"),
        (["--headroom", "web"], "expected KIND/NAME"),
        (["--headroom", "deploy/wbe"], "no Deployment wbe, only web"),
    ],
)
def test_a_wrong_flag_says_how_to_mend_it(flags, message):
    given = json.dumps([node("n", zone="a"), workload("Deployment", pod("web"), 1)])
    done = run("-f", "-", *flags, stdin=given)
    assert done.exit_code == 2
    assert message in done.stderr


def test_names_cannot_steer_the_terminal():
    done = run("-f", "-", stdin=json.dumps([node("n\x1b[2J"), pod("p\nNote: forged")]))
    assert r"default/p\nNote: forged  n\x1b[2J" in done.stdout
    refused = run("-f", "-", stdin=json.dumps(pod("p\nmoorage: forged", cpu="1,5")))
    assert r"Pod default/p\nmoorage: forged: spec" in refused.stderr


def test_the_json_can_hold_any_name():
    name = "\x9b2J\ud800"
    done = run("-f", "-", "-o", "json", stdin=json.dumps([node("n"), pod(name)]))
    assert done.stdout.isascii()
    assert homes(json.loads(done.stdout)) == {name: "n"}


def test_the_examples_in_the_manual_print_what_it_shows(monkeypatch):
    monkeypatch.chdir(ROOT)
    examples = re.findall(
        r"```console\n\$ moorage simulate (.*)\n([^`]+)```", Path("docs/what-if/simulate.md").read_text()
    )
    assert len(examples) == 4
    for flags, shown in examples:
        assert run(*shlex.split(flags)).stdout.startswith(shown.removesuffix("...\n"))


def test_a_replica_that_is_being_resized_is_not_taken_for_its_neighbour():
    grown = {"containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": "4"}}}]}
    running = [pod("x", cpu=1, nodeName="a"), {**pod("y", cpu=1, nodeName="b"), "status": grown}]
    assert placed(node("a"), node("b"), *running, workload("Deployment", pod("web", cpu=1), 9)) == 3


def test_a_setting_that_has_no_effect_is_told(tmp_path):
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config["profiles"] = [{"pluginConfig": [{"name": "NodeResourcesAllocatable"}]}]
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = ["--config", str(tmp_path / "config.json"), "--kubeconfig", str(tmp_path / "none")]
    for command in (["simulate", "--live"], ["explain", "p"]):
        assert "pluginConfig[0] has no effect" in CliRunner().invoke(app, [*command, *flags]).stderr


def test_a_page_that_cannot_be_written_does_not_lose_the_answer(tmp_path):
    done = run("-f", "-", "--html", tmp_path, stdin=json.dumps([node("n"), pod("p")]))
    assert (done.exit_code, done.stdout.splitlines()[0]) == (2, "Placed 1 of 1 pod.")
    assert "--html: cannot write" in done.stderr


def test_an_extender_is_not_waited_for_and_a_note_says_so(tmp_path):
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config["extenders"] = [{"urlPrefix": "http://me:secret@gpu.invalid", "filterVerb": "filter"}]
    (tmp_path / "config.json").write_text(json.dumps(config))
    outcome = simulated(node("n"), pod("p"), flags=["--config", tmp_path / "config.json"])
    assert homes(outcome) == {"p": "n"}
    [note] = outcome["notes"]
    assert note == "No extender was called, and extender http://gpu.invalid may decide otherwise."
