"""`audit` finds what is at risk, once, with moves that mend it."""

import json
import random
import re
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
from typer.testing import CliRunner

from moorage.cli import app
from moorage.testing.manifests import member, node, pod, workload
from tests.plugins.support import HOST, ZONE, rules
from tests.plugins.volumes.support import affinity, bound, mounts
from tests.whatif.support import stored, thing
from tests.whatif.test_changes import QUORUM, UNREADY, budget, running

SIX = [node(f"{zone}{i}", zone=zone, cpu=16) for zone in "abc" for i in (1, 2)]
BY_ZONE = rules(placement=f"spread={ZONE}")
SELF = {"labelSelector": {"matchLabels": {"app": "app"}}}


def run(manifests, *flags):
    return CliRunner().invoke(
        app, ["audit", "-f", "-", *map(str, flags)], input=json.dumps(manifests), catch_exceptions=False
    )


def findings(*manifests, flags=()):
    done = run(manifests, "-o", "json", *flags)
    report = json.loads(done.stdout)
    assert report["notes"] == []
    assert done.exit_code == any(each["severity"] == "critical" for each in report["findings"])
    return report["findings"]


def with_spec(manifests, **spec):
    return [{**each, "spec": each["spec"] | spec} if each["kind"] == "Pod" else each for each in manifests]


def required(kind, key):
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key, **SELF}]}}


@pytest.mark.parametrize(
    ("manifests", "kind", "moves"),
    [
        (running("StatefulSet", ["a1", "b1", "c1"], annotations=QUORUM), None, 0),
        (running("StatefulSet", ["a1", "a2", "b1"], annotations=QUORUM), "quorum-at-risk", 1),
        (running("StatefulSet", ["a1"] * 5, annotations=QUORUM), "quorum-at-risk", 3),
        (
            running("StatefulSet", ["a1", "a2", "b1"], annotations=QUORUM | rules(ha="copies=3")),
            "cap-exceeded",
            1,
        ),
        (
            running("Deployment", ["a1", "a1", "b1"], annotations=rules(max_per=f"{HOST}=1")),
            "cap-exceeded",
            1,
        ),
        (running("Deployment", ["a1", "a2"]), "single-domain", 1),
        (running("Deployment", ["a1", "a2", "b1"]), None, 0),
        (running("StatefulSet", ["a1", "a2", "b1"]), "single-domain", 1),
        (running("StatefulSet", ["a1", "b1"]), None, 0),
        (with_spec(running("Deployment", ["a1", "a2"]), nodeSelector={ZONE: "a"}), None, 0),
        (with_spec(running("Deployment", ["a1", "a1"]), nodeSelector={ZONE: "a"}), "single-domain", 1),
        (with_spec(running("Deployment", ["a1", "a1"]), affinity=required("podAffinity", ZONE)), None, 0),
        (running("Deployment", ["a1", "a1"], annotations=rules(placement=f"pack={ZONE}")), None, 0),
        (running("Deployment", ["a1", "a2", "b1", "b2"] * 3, annotations=BY_ZONE), "uneven", 4),
        (running("Deployment", ["a1", "a2", "b1", "c1"], annotations=BY_ZONE), None, 0),
        (
            with_spec(
                running("Deployment", ["a1", "a2", "b1", "b2"]),
                topologySpreadConstraints=[
                    {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", **SELF}
                ],
            ),
            "uneven",
            1,
        ),
        (
            with_spec(
                running("Deployment", ["a1", "b1"]),
                affinity={
                    "nodeAffinity": {
                        "requiredDuringSchedulingIgnoredDuringExecution": affinity(ZONE, "b", "c")["required"]
                    }
                },
            ),
            "constraint-violated",
            1,
        ),
        (
            with_spec(running("Deployment", ["a1", "a1", "b1"]), affinity=required("podAntiAffinity", HOST)),
            "constraint-violated",
            1,
        ),
        (
            with_spec(running("Deployment", ["a1", "a2", "b1"]), affinity=required("podAffinity", ZONE)),
            "constraint-violated",
            1,
        ),
        (running("Deployment", ["a1", "a2", "b1", "b2", "c1"], cpu=9), "no-room-to-recover", 0),
        (
            running(
                "StatefulSet",
                ["a1", "a2", "b1", "b2", "c1"],
                cpu=9,
                annotations=QUORUM | rules(ha_replicas="5"),
            )[:4],
            "quorum-at-risk",
            0,
        ),
        ([*running("Deployment", ["a1", "b1"]), budget(minAvailable=2)], "drain-blocked", 0),
        ([*running("Deployment", ["a1", "b1"]), budget(maxUnavailable="10%")], None, 0),
        (
            with_spec(
                running("Deployment", ["a1", "b1"], annotations=BY_ZONE), schedulerName="default-scheduler"
            ),
            "rules-ignored",
            0,
        ),
    ],
)
def test_each_cause_is_one_finding_with_no_move_to_spare(manifests, kind, moves):
    found = findings(*SIX, *manifests)
    assert [(each["kind"], each["workload"], len(each["moves"])) for each in found] == [
        (kind, f"{manifests[0]['kind']}/app", moves)
    ] * bool(kind)


def test_only_ready_members_vote():
    db, first, *rest = running("StatefulSet", ["a1", "b1", "c1"], annotations=QUORUM)
    [found] = findings(*SIX, db, first | UNREADY, *rest)
    assert "holds 1 of 2 Ready members. Its loss leaves 1 of 3, and a majority is 2." in found["message"]


def test_a_volume_that_must_be_replaced_is_the_reason_for_no_move():
    db, *pods = running("StatefulSet", ["a1", "a2", "b1"], annotations=QUORUM)
    disks = [
        each for i, zone in enumerate("aab") for each in bound(f"d{i}", nodeAffinity=affinity(ZONE, zone))
    ]
    [found] = findings(
        *SIX, db, *disks, *(with_spec([each], volumes=mounts(f"d{i}"))[0] for i, each in enumerate(pods))
    )
    assert (found["moves"], "a volume must be replaced first, for app-1" in found["message"]) == ([], True)


def test_a_full_zone_leaves_nothing_better_to_be_had():
    fill = [pod(f"fill-{name}", cpu=16, nodeName=name) for name in ("c1", "c2")]
    assert (
        findings(*SIX, *fill, *running("Deployment", ["a1", "a2", "b1", "b2"] * 3, annotations=BY_ZONE)) == []
    )


def test_flags_narrow_the_report_and_choose_the_exit_code(tmp_path):
    given = [*SIX, *running("Deployment", ["a1", "a1"])]
    codes = [
        run(given, *flags).exit_code
        for flags in ([], ["--fail-on", "warning"], ["--fail-on", "warning", "-n", "other"])
    ]
    assert (codes, run([thing("v1", "Pdo", "p")]).exit_code) == ([0, 1, 0], 2)
    marked = json.loads(json.dumps(given).replace("a1", "<script>\\u001b[2J"))
    text = run(marked, "--html", tmp_path / "page.html").stdout
    assert ("\x1b" in text, "<script>" in (tmp_path / "page.html").read_text()) == (False, False)


def test_a_plugin_adds_findings_and_gets_moves_for_them(tmp_path):
    (tmp_path / "hot.py").write_text(
        "from moorage import Finding, Plugin\n"
        "class Hot(Plugin):\n"
        "    def findings(self, members):\n"
        "        if hot := [each for each in members if each.node_name == 'a1']:\n"
        "            yield Finding('too-hot', 'It runs on a1.', 'critical', pods=hot, excess=(len(hot),))\n"
    )
    [found] = findings(
        *SIX, *running("Deployment", ["a1", "a1", "b1"]), flags=["--plugin", tmp_path / "hot.py"]
    )
    assert (found["kind"], len(found["moves"])) == ("too-hot", 2)


@pytest.mark.parametrize("seed", range(60))
def test_moves_mend_a_quorum_whenever_brute_force_can_and_none_can_be_left_out(seed):
    draw = random.Random(seed)
    zones = {f"n{i}": draw.choice("abc") if i > 2 else "abc"[i] for i in range(draw.randint(3, 5))}
    size = draw.choice([3, 5])
    cpus, places = (
        [draw.randint(1, 3) for _ in range(size)],
        [draw.choice(list(zones)[: draw.randint(1, 3)]) for _ in range(size)],
    )
    room = {
        name: sum(cpu for cpu, at in zip(cpus, places, strict=True) if at == name) + draw.randint(0, 3)
        for name in zones
    }

    def is_safe(layout):
        return max(Counter(map(zones.get, layout)).values()) <= size // 2

    def may_move(layout, i, to):
        others = [(at, cpus[j]) for j, at in enumerate(layout) if j != i]
        in_zone = sum(zones[at] == zones[to] for at, _ in others)
        return (
            to != layout[i]
            and in_zone < size // 2
            and sum(cpu for at, cpu in others if at == to) + cpus[i] <= room[to]
        )

    def after(moves):
        layout = list(places)
        for i, to in moves:
            if not may_move(layout, i, to):
                return places
            layout[i] = to
        return layout

    reachable = layer = {tuple(places)}
    while (
        layer := {
            (*each[:i], to, *each[i + 1 :])
            for each, i, to in product(layer, range(size), zones)
            if each[i] == places[i] != to and may_move(each, i, to)
        }
        - reachable
    ):
        reachable = reachable | layer

    db = workload("StatefulSet", pod("db", annotations=QUORUM), size)
    pods = [
        stored(member(db, i, nodeName=places[i], containers=pod("x", cpu=cpus[i])["spec"]["containers"]))
        for i in range(size)
    ]
    found = [
        each
        for each in findings(
            *(node(name, zone=zones[name], cpu=room[name]) for name in zones), stored(db), *pods
        )
        if each["severity"] == "critical"
    ]
    assert len(found) == (not is_safe(places))
    for each in found:
        moves = [(int(move["pod"][-1]), move["to"]) for move in each["moves"]]
        assert is_safe(after(moves)) == bool(moves) == any(map(is_safe, reachable))
        assert not any(is_safe(after(moves[:i] + moves[i + 1 :])) for i in range(len(moves)))


def test_the_example_in_the_manual_prints_what_it_shows(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    [(flags, shown)] = re.findall(
        r"```console\n\$ moorage (.*)\n([^`]+)```", Path("docs/what-if/audit.md").read_text()
    )
    assert CliRunner().invoke(app, flags.split()).stdout == shown


def test_a_rule_that_cannot_be_read_hides_nothing():
    found = findings(*SIX, *running("StatefulSet", ["a1"] * 3, annotations=rules(ha="qourum")))
    assert {each["kind"] for each in found} == {"single-domain", "rules-ignored"}
    assert all("qourum" in each["message"] for each in found)


def test_a_quorum_that_is_lost_is_still_a_finding():
    db, *members = running("StatefulSet", ["a1", "b1", "c1"], annotations=QUORUM)
    [found] = findings(*SIX, db, *(each | UNREADY for each in members))
    assert (found["severity"], found["message"][:30]) == ("critical", "Only 0 of 3 members are Ready,")


def test_what_cannot_be_judged_is_said():
    db = running("StatefulSet", ["a1", "b1", "gone"], annotations=QUORUM)
    assert "not judged: gone" in run([*SIX, *db]).stdout
    by_rack = running(
        "StatefulSet", ["a1", "b1", "c1"], annotations=rules(ha="quorum", ha_topology_key="rack")
    )
    assert "has the label rack" in run([*SIX, *by_rack]).stdout


def test_what_the_server_would_refuse_is_bad_input():
    dump = running("Deployment", ["a1", "b1"])
    reselected = workload("Deployment", pod("app"), 2, selector={"matchLabels": {"app": "other"}})
    for change, field in [(budget(minAvailable="abc"), "spec.minAvailable"), (reselected, "spec.selector")]:
        done = run([*SIX, *dump, change])
        assert (done.exit_code, field in done.output) == (2, True)
