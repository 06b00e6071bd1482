"""A pod that plainly tries to ask for a hard rule gets it, or waits. It is never bound without it."""

import pytest

from moorage import Plugin, Status
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member, workload
from tests.plugins.support import (
    HOST,
    ZONE,
    deployment,
    in_zones,
    reasons,
    revision,
    rules,
    spread,
    stateful_set,
)

KEY = {"moorage.dev/ha-topology-key": ZONE}
QUORUM = {"moorage.dev/ha": "quorum"}


def three(annotations=None, labels=None, on_set=None, zones="ab"):
    """With the rule, two zones take two of the members. Without it all three are bound."""
    h, db = in_zones(zones), workload("StatefulSet", pod("db", annotations=annotations, labels=labels), 3)
    db["metadata"] |= on_set or {}
    h.add(db, *(member(db, i) for i in range(3)))
    h.run()
    return h, db


@pytest.mark.parametrize(
    "typed",
    [
        *(
            {name: "quorum", **KEY}
            for name in ("moorage.dev/HA", "moorage.io/ha", "Moorage.dev/ha", "morage.dev/ha")
        ),
        *(
            {name: "quorum", **KEY}
            for name in (
                "moorage/ha",
                "moorage.dev.ha",
                "moorage-ha",
                "scheduler.moorage.dev/ha",
                "mooragedev/ha",
                "moorage-scheduler.io/ha",
            )
        ),
        *(
            {**QUORUM, f"moorage.dev/{name}": ZONE}
            for name in ("ha-topologykey", "haTopologyKey", "ha_topology_key", "ha-toplogy-key")
        ),
        {"moorage.dev/maxPer": f"{ZONE}=1"},
        {"moorage.dev/max-pre": f"{ZONE}=1"},
    ],
    ids=str,
)
def test_a_plain_misspelling_is_applied_with_a_warning(typed):
    h, _ = three(typed)
    assert spread(h) == {"a": 1, "b": 1}
    assert reasons(h, "db-0") == ["UnknownAnnotation", "Scheduled"]
    assert "is read as the right name: did you mean moorage.dev/" in h.events("db-0")[0][1]


@pytest.mark.parametrize(
    "placed",
    [
        {"annotations": KEY, "labels": QUORUM},
        {"on_set": {"annotations": QUORUM | KEY}},
        {"annotations": KEY, "on_set": {"labels": {"moorage.io/HA": "quorum"}}},
    ],
    ids=str,
)
def test_a_rule_in_the_wrong_place_is_applied_with_a_warning(placed):
    h, _ = three(**placed)
    assert spread(h) == {"a": 1, "b": 1}
    assert reasons(h, "db-0") == ["MisplacedAnnotation", "Scheduled"]
    assert "or of its template" in h.events("db-0")[0][1]


def test_a_workloads_own_annotation_counts_whichever_is_listed_first_and_until_it_is_removed():
    h, web = in_zones("a"), deployment(3)
    web["metadata"]["annotations"] = rules(max_per=f"{HOST}=1")
    old = revision(web, "abc")
    h.add(*(member(old, i) for i in range(3)), old, web)
    h.run()
    assert spread(h, HOST) == {"a0": 1, "a1": 1}
    h.patch(web, metadata={"annotations": None})
    h.run()
    assert spread(h).total() == 3


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        (KEY, 'add moorage.dev/ha: "quorum"'),
        (rules(ha_replicas="3"), 'add moorage.dev/ha: "quorum"'),
        (rules(gang_topology_key=ZONE), "add moorage.dev/gang:"),
        ({"ha": "quorum"}, 'moorage.dev/ha: "quorum"'),
        (rules(high_availability="true"), 'moorage.dev/ha: "quorum"'),
        (rules(ah="quorum"), 'moorage.dev/ha: "quorum"'),
        (rules(sticky="required"), 'moorage.dev/stable: "required"'),
        (rules(limit=f"{HOST}=1"), "moorage.dev/max-per:"),
        (rules(gang_name="g"), "moorage.dev/gang:"),
        *(
            (QUORUM | {f"moorage.dev/{name}": ZONE}, "moorage.dev/ha-topology-key:")
            for name in ("ha-key", "hatopology", "failure-domain")
        ),
        (rules(maxperzone="1"), "moorage.dev/max-per:"),
        (rules(max_per=f"{HOST}=1", max_per_zone="1"), "say it in moorage.dev/max-per"),
        ({f"moorage.dev/gang-{i}": "" for i in range(17)}, "over 16 names may be mistakes"),
        ({"moorage.dev/ha": "off", "moorage.dev/HA": "quorum"}, "keep only moorage.dev/ha"),
    ],
    ids=str,
)
def test_an_unclear_mistake_makes_the_pod_wait_until_it_is_mended(typed, advice):
    h, db = three(typed)
    assert not spread(h)
    assert advice in h.message("db-0")
    h.add(pod("stranger", nodeName="a0"))
    assert h.run() == []
    h.patch(member(db, 0), metadata={"annotations": dict.fromkeys(typed)})
    h.run()
    assert h.node_of("db-0")


@pytest.mark.parametrize("asks", [rules(max_per=f"{HOST}=1"), rules(ha="quorum", ha_replicas="3")], ids=str)
def test_bare_pods_need_a_group_which_may_be_misplaced(asks):
    h = in_zones("a")
    h.add(
        pod("alone", annotations=asks), *(pod(f"p{i}", annotations=asks | rules(group="g")) for i in range(3))
    )
    h.run()
    assert "the label moorage.dev/group" in h.message("alone")
    assert spread(h, HOST) == {"a0": 1, "a1": 1}


def test_a_workload_that_asks_for_more_than_its_template_makes_its_pods_wait():
    h, _ = three(rules(stable="preferred"), on_set={"annotations": rules(stable="required")})
    assert "of StatefulSet db and the pod's moorage.dev/stable disagree" in h.message("db-0")


def test_a_mark_on_a_running_workload_reaches_its_bound_pods():
    h, db = in_zones("ab"), stateful_set(3, max_per=f"{ZONE}=1")
    h.add(db, member(db, 0), member(db, 1))
    h.run()
    h.patch(db, metadata={"labels": {"moorage.dev/group": "g"}})
    h.add(member(db, 2))
    h.run()
    assert spread(h) == {"a": 1, "b": 1}


def test_a_name_that_shares_only_a_word_with_a_rule_is_bound():
    h, _ = three(rules(cost_per_hour="3", max_age="3"))
    assert spread(h).total() == 3


def test_a_misspelt_gang_is_one_gang():
    h, asks = Harness(), {"moorage.io/gang": "g", "moorage.dev/gangSize": "2"}
    h.add(node("n", cpu=4), *(pod(name, cpu=3, annotations=asks) for name in "ab"))
    h.add(pod("c", annotations={"scheduling.x-k8s.io/pod-group": "other"}))
    h.run()
    assert not h.engine.cluster.pods
    assert "gang other has no size" in h.message("c")


def test_required_on_a_generated_name_waits():
    h, web = in_zones("a"), revision(deployment(1, stable="required"), "abc")
    h.add(web, member(web, "x7k2p"))
    h.run()
    assert "use a StatefulSet" in h.message("web-abc-x7k2p")


@pytest.mark.parametrize(
    "given",
    [
        {
            "annotations": {
                "storage.dev/ha": "quorum",
                "example.com/stable": "required",
                "ha": "true",
                "stable": "yes",
            }
        },
        {"labels": {"ha": "quorum", "gang": "g", "app.kubernetes.io/managed-by": "moorage"}},
        {"annotations": {"moorage.dev/ha": "off", **KEY}},
        {"annotations": QUORUM, "labels": QUORUM, "on_set": {"annotations": rules(ha_replicas="3")}},
    ],
    ids=str,
)
def test_other_tools_names_and_documented_forms_are_left_alone(given):
    h, _ = three(**given)
    assert [reasons(h, f"db-{i}") for i in range(3)] == [["Scheduled"]] * 3


class Fenced(Plugin):
    reads = ("example.com/fenced-rack",)

    @classmethod
    def requirement(cls, pod):
        return "a fenced rack" if cls.reads[0] in pod.annotations else None

    def filter(self, pod, node):
        return Status.unresolvable("not fenced") if self.requirement(pod) and node.name != "fenced" else None


@pytest.mark.parametrize(
    ("given", "ends_on"),
    [
        ({"annotations": {"example.com/Fenced_Rack": "yes"}}, "fenced"),
        ({"annotations": {"example.io/fenced-rack": "yes"}}, "fenced"),
        ({"labels": {"example.com/fenced-rack": "yes"}}, "fenced"),
        ({"annotations": {"example.com/fencd-rack": "yes"}}, None),
        ({"annotations": {"example.com/rack": "yes", "billing.example.com/fenced-rack": "yes"}}, "roomy"),
    ],
    ids=str,
)
def test_an_outside_plugins_annotation_gets_the_same(given, ends_on):
    h = Harness(Fenced)
    h.add(node("fenced", cpu=1), node("roomy", cpu=64), pod("p", cpu=1, **given))
    h.run()
    assert h.node_of("p") == ends_on


@pytest.mark.parametrize(("level", "nearest"), [("zone", ZONE), ("node.labels.dc", "dc")])
def test_a_level_that_no_node_has_is_warned_of(level, nearest):
    h, db = Harness(), stateful_set(1, placement=f"spread={level}")
    h.add(node("n", zone="a", labels={"dc": "east"}), db, member(db, 0))
    h.run()
    assert reasons(h, "db-0") == ["Scheduled", "UnknownTopologyKey"]
    assert f"did you mean {nearest}?" in h.events("db-0")[1][1]
