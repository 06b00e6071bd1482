import json
from pathlib import Path

import msgspec
import pytest

from moorage import Plugin, Status
from moorage.model.merge_patch import merged
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member
from moorage.whatif.explain.explanation import explain
from moorage.whatif.explain.explanation_text import as_text
from tests.plugins.support import ZONE, stateful_set

TAINT = [{"key": "k", "effect": "NoSchedule"}]


def explained(*manifests, plugins=(), name="p"):
    h = Harness(*plugins)
    h.add(*manifests)
    return explain(h.engine, h.pod(name))


class Hot(Plugin):
    def filter(self, pod, node):
        return Status.unschedulable(node.labels["why"]) if "why" in node.labels else None


def test_a_pending_pod_gets_every_reason_of_every_node_and_the_nearest_miss():
    nodes = [
        node("far", cpu=1, taints=TAINT, labels={"why": "too hot"}),
        node("near", cpu="1700m"),
        node("mid", cpu=1),
    ]
    answer = explained(*nodes, pod("p", cpu=2), plugins=[Hot])
    assert [each.name for each in answer.nodes] == ["near", "mid", "far"]
    assert [each.plugin for each in answer.nodes[2].reasons] == ["TaintToleration", "NodeResourcesFit", "Hot"]
    lines = as_text(answer).splitlines()
    assert lines[0] == "default/p is Pending: none of 3 nodes fits."
    assert "  3  Insufficient cpu [NodeResourcesFit]: near, mid and 1 more" in lines
    assert "  near lacks only 300m of CPU" in lines


def test_the_nearest_misses_of_a_gpu_pod_are_the_nodes_that_have_gpus():
    gpu = {"nvidia.com/gpu": 1}
    plain = [node(f"cpu-{i}") for i in range(5)]
    busy = [node("gpu-busy", resources=gpu), pod("q", resources=gpu, nodeName="gpu-busy")]
    answer = explained(*plain, *busy, node("gpu-idle", resources=gpu, taints=TAINT), pod("p", resources=gpu))
    misses = as_text(answer).partition("Nearest misses:")[2].split("\n\n")[0].splitlines()
    assert misses[1] == "  gpu-busy lacks only 1 nvidia.com/gpu"
    assert misses[-1] == "  gpu-idle: it does not tolerate k:NoSchedule"


def test_a_reason_that_several_plugins_give_takes_one_line():
    volume = {"name": "v", "persistentVolumeClaim": {"claimName": "data"}}
    lines = as_text(explained(node("n"), pod("p", volumes=[volume]))).splitlines()
    assert [line for line in lines if '"data"' in line] == [
        '  1  persistentvolumeclaim "data" not found [VolumeRestrictions, VolumeBinding, VolumeZone]: n'
    ]


def test_a_refusal_of_the_whole_pod_does_not_hide_the_nodes_own_reasons():
    answer = explained(node("n", taints=TAINT), pod("p", annotations={"moorage.dev/ha": "?"}))
    assert [each.plugin for each in answer.nodes[0].reasons] == ["HighAvailability", "TaintToleration"]


def test_it_says_what_preemption_would_do():
    answer = explained(node("n"), pod("low", cpu=4, nodeName="n"), pod("p", cpu=4, priority=9))
    assert "Preemption would make room on n by evicting default/low." in as_text(answer)


def test_a_bound_pod_is_taken_out_and_shown_with_its_recorded_decision():
    bound = pod("p", cpu=4, nodeName="small", annotations={"moorage.dev/decision": "1/1 nodes fit"})
    answer = explained(node("small", cpu=4), node("new", cpu=64), bound)
    assert [each.feasible for each in answer.nodes] == [True, True]
    assert as_text(answer).splitlines()[:3] == [
        "default/p is on small.",
        "Recorded then: 1/1 nodes fit",
        "Placed anew today, it would land on new.",
    ]


def test_a_bound_pod_is_told_why_its_own_node_would_refuse_it_now():
    lines = as_text(explained(node("a", unschedulable=True), node("b"), pod("p", nodeName="a"))).splitlines()
    assert lines[3] == "It no longer fits where it is. a: node(s) were unschedulable."


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        ({"status": {"phase": "Failed"}}, "It has ended (Failed), and will not be placed."),
        ({"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}}, "It is being deleted"),
        ({"spec": {"nodeName": "gone"}}, "Its node, gone, is no longer in the cluster."),
        ({"status": {"nominatedNodeName": "b"}}, "It is nominated to b, which fits"),
    ],
)
def test_a_note_tells_what_the_answer_alone_would_hide(fields, note):
    [only] = explained(node("a"), node("b"), merged(pod("p"), fields)).notes
    assert only.startswith(note)


def test_a_tie_is_told_and_another_schedulers_pod_uses_the_first_profile():
    answer = explained(
        node("a"), node("b"), node("c", cpu=2), pod("p", cpu=1, schedulerName="default-scheduler")
    )
    assert answer.tied == ["a", "b"]
    assert "they tie" in as_text(answer)
    assert "Its scheduler is default-scheduler" in answer.notes[0]


def test_a_gated_pod_has_no_choice():
    answer = explained(node("a"), pod("p", schedulingGates=[{"name": "quota"}]))
    assert answer.node is None
    assert as_text(answer).startswith("default/p is Pending: waiting for scheduling gates: [quota]")


def test_the_json_has_ranks_and_a_total_only_for_nodes_that_were_scored():
    db = stateful_set(3, placement=f"spread={ZONE}")
    cluster = [
        node("a", zone="a"),
        node("b", zone="b"),
        node("off", unschedulable=True),
        db,
        member(db, 0, nodeName="a"),
    ]
    answer = json.loads(msgspec.json.encode(explained(*cluster, member(db, 1), name="db-1")))
    best, outranked, refused = answer["nodes"]
    assert (answer["node"], best["ranks"], best["total"]) == ("b", [0, 0], sum(best["scores"].values()))
    assert outranked == {
        "name": "a",
        "feasible": True,
        "reasons": [],
        "ranks": [1, 1],
        "scores": {},
        "total": None,
        "lacks": {},
        "rankWords": ["1 member in zone a", "1 member in node a"],
    }
    assert refused["reasons"] == [
        {"plugin": "NodeUnschedulable", "reason": "node(s) were unschedulable", "details": []}
    ]
    assert (
        " ".join(answer)
        == "pod node tied message boundTo recordedDecision preemption rankedBy together notes nodes conflict lastWord"
    )


def test_the_text_fits_a_screen_and_stays_text_whatever_the_nodes_say():
    nodes = (node(f"n{i}", labels={"why": f"\x1b[2J\n{i}"}) for i in range(5000))
    text = as_text(explained(*nodes, pod("p"), plugins=[Hot]))
    assert len(text.splitlines()) <= 24
    assert "\x1b" not in text


def test_it_says_when_a_binding_hook_limits_the_answer():
    class Prepares(Plugin):
        async def pre_bind(self, pod, node, api):
            raise AssertionError

    assert "Prepares were not run" in explained(node("n"), pod("p"), plugins=[Prepares]).notes[0]


def test_the_example_in_the_manual_and_the_readme_is_what_it_prints():
    nodes = [node("n1", cpu=8, taints=[{"key": "gpu", "effect": "NoSchedule"}]), node("n2"), node("n3")]
    pods = [pod("a", cpu="2300m", nodeName="n2"), pod("b", cpu=3, nodeName="n3"), pod("web-0", cpu=2)]
    shown = f"$ moorage explain web-0\n{as_text(explained(*nodes, *pods, name='web-0'))}\n```"
    for page in ("README.md", "docs/what-if/explain.md"):
        assert shown in (Path(__file__).parents[2] / page).read_text()


def test_a_gang_is_explained_as_one():
    members = [
        pod(name, cpu=4, annotations={"moorage.dev/gang": "g", "moorage.dev/gang-size": "2"}) for name in "pq"
    ]
    short = as_text(explained(node("a"), *members))
    assert short.startswith(
        "default/p is Pending: gang g cannot be placed whole: 1 of 2 fit, and q found no node"
    )
    whole = explained(node("a"), node("b"), *members)
    assert whole.together.nodes == {"default/p": whole.node, "default/q": {"a": "b", "b": "a"}[whole.node]}


def test_a_gangs_spare_member_is_not_given_a_node_that_the_gang_fills():
    asks = {"moorage.dev/gang": "g", "moorage.dev/gang-size": "2"}
    h = Harness()
    h.add(node("a"), node("b"), *(pod(f"g-{i}", cpu=4, annotations=asks) for i in range(3)))
    assert explain(h.engine, h.pod("g-2")).node is None
