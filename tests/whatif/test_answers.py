"""What the person on call asks of a pod, and the answer that each question gets."""

import json

import numpy as np
import pytest
import yaml

from moorage import Plugin, Status
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member
from moorage.whatif.explain.explanation import explain
from moorage.whatif.explain.explanation_text import as_text
from tests.plugins.support import HOST, ZONE, deployment, stateful_set
from tests.plugins.test_stable import recreate, running
from tests.plugins.volumes.support import affinity, bound, claim, mounts, storage_class
from tests.whatif.support import run, simulated
from tests.whatif.test_explain import explained

AWAY_FROM_WEB = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "web"}}}
        ]
    }
}
WITH_PORT = [{"name": "app", "ports": [{"containerPort": 80, "hostPort": 8080}]}]
WEB = {"labels": {"app": "web"}}


@pytest.mark.parametrize(
    ("manifests", "named"),
    [
        (
            [node("n", taints=[{"key": "gpu", "value": "a", "effect": "NoExecute"}]), pod("p")],
            "gpu=a:NoExecute",
        ),
        ([node("n", zone="a"), pod("p", nodeSelector={ZONE: "a", "disk": "ssd"})], "needs disk=ssd"),
        (
            [
                node("n"),
                pod(
                    "p",
                    affinity={
                        "nodeAffinity": {
                            "requiredDuringSchedulingIgnoredDuringExecution": affinity("rack", "r1")[
                                "required"
                            ]
                        }
                    },
                ),
            ],
            "affinity needs rack=r1",
        ),
        (
            [node("n"), pod("q", nodeName="n", containers=WITH_PORT), pod("p", containers=WITH_PORT)],
            "8080/TCP is used by pod default/q",
        ),
        (
            [node("n"), pod("q", nodeName="n", **WEB), pod("p", affinity=AWAY_FROM_WEB)],
            "keeps it from pod default/q in node n",
        ),
        (
            [node("n"), pod("q", nodeName="n", affinity=AWAY_FROM_WEB), pod("p", **WEB)],
            "of pod default/q keeps it out of node n",
        ),
        (
            [node("n"), *bound("data", on="dead"), pod("p", volumes=mounts("data"))],
            f"claim data is bound to volume data, which is on {HOST}=dead, and no such node is left",
        ),
        (
            [node("n"), claim("data", of="fsat"), pod("p", volumes=mounts("data"))],
            'its storage class "fsat" does not exist',
        ),
    ],
)
def test_a_refusal_names_the_thing_in_explain_and_not_on_the_pod(manifests, named):
    answer, h = explained(*manifests), Harness()
    h.add(*manifests)
    h.run()
    [[detail]] = [each.details for each in answer.nodes[0].reasons]
    assert [named in text for text in (detail, as_text(answer), h.message("p"))] == [True, True, False]
    assert answer.conflict is None


def test_two_requirements_that_no_node_meets_together_are_a_conflict():
    storage = bound("data", nodeAffinity=affinity(ZONE, "a"))
    answer = explained(
        node("a", zone="a"),
        node("b", zone="b"),
        *storage,
        pod("p", volumes=mounts("data"), nodeSelector={ZONE: "b"}),
    )
    assert answer.conflict == [
        f"its nodeSelector needs {ZONE}=b",
        f"claim data is bound to volume data, which is on {ZONE}=a",
    ]
    assert "Conflict:" in as_text(answer)


@pytest.mark.parametrize(
    "other", [{"taints": [{"key": "y", "effect": "NoSchedule"}]}, {"unschedulable": True}, {"cpu": 1}]
)
def test_obstacles_that_the_pod_did_not_ask_for_are_no_conflict(other):
    tainted = node("a", taints=[{"key": "x", "effect": "NoSchedule"}])
    assert explained(tainted, node("b", **other), pod("p", cpu=2)).conflict is None


def test_a_spread_constraint_gives_its_key_and_its_counts():
    spread = {
        "topologyKey": ZONE,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": WEB["labels"]},
    }
    nodes = node("a", zone="a"), node("b", zone="b", unschedulable=True)
    text = as_text(
        explained(
            *nodes, pod("one", nodeName="a", **WEB), pod("p", topologySpreadConstraints=[spread], **WEB)
        )
    )
    assert f"it spreads by {ZONE} with maxSkew 1: zone a has 1 of the pods, the emptiest 0" in text


def test_words_that_cannot_be_read_are_only_logged():
    class Muddled(Plugin):
        def prefer(self, pod, node):
            return 0

        def permit(self, pod, node):
            return Status.wait(60)

        def describe_choice(self, *_):
            return np.array([1, 2])

        describe_wait = describe_choice

    h = Harness(Muddled)
    h.add(node("n"), pod("p"))
    h.run()
    h.advance(6)
    assert [("truth value" in each) for each in h.problems] == [True, True]


@pytest.mark.parametrize(
    ("cpu", "said", "differs"),
    [
        (1, "1 rack too hot", 'Nothing here says "rack too hot". Most likely the scheduler has a plugin'),
        (9, "1 rack too hot", 'Nothing here says "rack too hot"'),
        (1, "1 node(s) had a hot rack", 'Nothing here says "node(s) had a hot rack"'),
        (1, "the plugin Racks has no fresh data: no route", "The scheduler's poll had failed"),
        (
            1,
            "rejected due to timeout after waiting at plugin VolumeBinding",
            "VolumeBinding refused it after",
        ),
        (1, "1 Insufficient cpu", "Most likely the cluster has changed"),
        (9, "1 Insufficient cpu", None),
    ],
)
def test_explain_begins_with_what_the_scheduler_said(cpu, said, differs):
    message = f"0/1 nodes are available: {said}. preemption: 0/1 nodes are available: 1 No preemption victims found."
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}
    first, second, *_ = as_text(explained(node("n"), pod("p", cpu=cpu) | {"status": status})).splitlines()
    assert first == f"Its scheduler last said: {message}"
    assert second.startswith(f"The answer below differs. {differs}") if differs else not second


class Approval(Plugin):
    def permit(self, pod, node):
        return Status.wait(60) if "gated" in pod.labels else None

    def describe_wait(self, pod, node):
        return "a ticket"


@pytest.mark.parametrize(
    ("given", "point", "note"),
    [
        ({"labels": {"gated": ""}}, "permit", "Approval, to go to node n, for a ticket"),
        (
            {"volumes": mounts("data")},
            "pre_bind",
            'VolumeBinding, to go to node n, for the provisioner of storage class "slow"',
        ),
    ],
)
def test_a_wait_of_five_seconds_is_told_counted_and_explained(given, point, note):
    h, manifests = (
        Harness(Approval),
        [node("n"), storage_class("slow", "example.com/slow"), claim("data", of="slow"), pod("p", **given)],
    )
    h.auto_bind = False
    h.add(*manifests)
    h.run()
    h.advance(4.5)
    assert (h.events("p"), h.engine.waits.counts()[point]) == ([], 0)
    h.advance(30)
    [(reason, told)] = h.events("p")
    assert (reason, h.engine.waits.counts()[point]) == ("StillWaiting", 1)
    assert told.startswith(f"Waiting in {point} of {note}")
    h.delete(pod("p"))
    assert not any(h.engine.waits.counts().values())

    h = Harness()
    h.add(*manifests)
    events = json.dumps({"items": [{"reason": reason, "message": told, "eventTime": "2025-01-01T00:00:05Z"}]})
    text = as_text(explain(h.engine, h.pod("p"), events.encode()))
    assert text.startswith(f"Its scheduler last said: {told}\n\ndefault/p is Pending until that wait ends.")


def test_a_wait_for_an_extender_is_told_also_to_the_pod_in_line_behind():
    h = Harness(config={"extenders": [{"urlPrefix": "http://gpus.example", "filterVerb": "filter"}]})
    h.add(node("n"), pod("p"), pod("q"))
    h.run()
    h.advance(5)
    assert (
        h.events("p")
        == h.events("q")
        == [("StillWaiting", "Waiting for extender http://gpus.example to say which nodes will do")]
    )
    assert h.engine.waits.counts()["extender"] == 2


def test_a_stable_members_decision_says_whether_it_returned_or_why_it_left():
    h, db = running()
    recreate(h, db)
    assert h.decision("db-0").summary.startswith("returned to home; ")
    h.patch(node("home"), status={"allocatable": {"cpu": "100m"}})
    recreate(h, db)
    assert h.pod("db-0").annotations["moorage.dev/decision"].startswith("left home: Insufficient cpu; ")


@pytest.mark.parametrize(
    ("rule", "home", "reason"),
    [
        ({"ha": "quorum"}, "b", "zone b had the fewest members; "),
        ({"placement": f"spread={ZONE}"}, "b", "zone b had the fewest members; "),
        (
            {"placement": f"pack={ZONE}"},
            "a1",
            "zone a had the most members, node a1 had the fewest members; ",
        ),
    ],
)
def test_a_decision_gives_the_rank_that_chose_and_explain_puts_ranks_in_words(rule, home, reason):
    h, db = Harness(), stateful_set(3, **rule)
    manifests = [
        node("a0", zone="a"),
        node("a1", zone="a"),
        node("b", zone="b"),
        db,
        member(db, 0, nodeName="a0"),
        member(db, 1),
    ]
    h.add(*manifests)
    h.run()
    assert (h.node_of("db-1"), h.decision("db-1").summary[: len(reason)]) == (home, reason)
    assert "a1  1 member in zone a, 0 members in node a1" in as_text(explained(*manifests, name="db-1"))


def test_a_drained_required_member_is_sent_to_advice_that_helps(pytestconfig):
    h, db = running("required")
    h.patch(node("home"), spec={"unschedulable": True})
    recreate(h, db)
    assert "StableScheduling" in dict(h.events("db-0"))["AutoscalerWillNotHelp"]
    assert (
        "For `StableScheduling` no new node helps"
        in (pytestconfig.rootpath / "docs/operating/alerts.md").read_text()
    )


def test_simulate_counts_a_workload_by_its_own_levels(tmp_path):
    nodes = [
        node(dc + rack, labels={"dc": dc, "rack": rack}) for dc, rack in (("e", "1"), ("e", "2"), ("w", "1"))
    ]
    manifests = [*nodes, deployment(4, placement="spread=dc, spread=rack")]
    counts = [each["counts"] for each in simulated(*manifests)["spreads"]]
    assert counts == [{"e": 2, "w": 2}, {"e/1": 1, "e/2": 1, "w/1": 2}]
    text = run("-f", "-", "--html", tmp_path / "page.html", stdin=yaml.safe_dump_all(manifests)).stdout
    assert "Deployment web by dc, rack: e/1 1, e/2 1, w/1 2" in text
    assert "by dc, rack</td><td>e/1 1, e/2 1, w/1 2" in (tmp_path / "page.html").read_text()


FROM_A_FILE = """
import pathlib, structlog
from moorage import Plugin, Status
class FromAFile(Plugin):
    async def poll(self, api):
        structlog.get_logger().info("polling")
        self._hot = pathlib.Path(__file__).with_name("hot").read_text()
    def filter(self, pod, node):
        return Status.unresolvable("hot") if node.name == self._hot else None
"""


@pytest.mark.parametrize(
    ("hot", "flags", "home", "note"),
    [
        ("big", [], "small", ""),
        (None, [], None, "FromAFile.poll raised"),
        (None, ["--no-poll"], "big", "left out FromAFile"),
    ],
)
def test_simulate_polls_once_unless_told_not_to(tmp_path, hot, flags, home, note):
    (tmp_path / "rule.py").write_text(FROM_A_FILE)
    if hot:
        (tmp_path / "hot").write_text(hot)
    outcome = simulated(
        node("big", cpu=64), node("small"), pod("p", cpu=1), flags=["--plugin", tmp_path / "rule.py", *flags]
    )
    assert outcome["pods"][0]["node"] == home
    assert [note in each for each in outcome["notes"]] == [True] * bool(note)
