import pytest

from moorage.testing import pod
from moorage.testing.manifests import member
from tests.plugins.support import ZONE, in_zones, reasons, rules, spread, stateful_set

SPREAD = f"spread={ZONE}"


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("ha", "", "is no known rule"),
        ("ha", "majority", "is no known rule"),
        ("ha", "quorum=3", "is no known rule"),
        ("ha", "copies=0", "not a whole number from 1"),
        ("ha", "copies=" + "9" * 5000, "not a whole number from 1"),
        ("ha_replicas", "3.0", "not a whole number from 1"),
        ("ha_topology_key", "my zone", "is not a label key"),
        ("stable", "true", "is no known mode"),
        ("placement", "scatter=zone", "is neither spread nor pack"),
        ("placement", "spread=a spread=b", 'needs one "="'),
        ("placement", "spread=a,,pack=b", 'needs one "="'),
        ("placement", "spread=a, pack=a", "is named twice"),
        ("placement", "spread=\x1b[2J", r"'\x1b[2J' is not a label key"),
        ("placement", ",".join(f"spread=k{i}" for i in range(9)), "has 9 entries, and at most 8"),
        ("spread_weights", f"{ZONE}=a:0", "a weight above 0"),
        ("spread_weights", f"{ZONE}=a:nan", "a weight above 0"),
        ("spread_weights", "rack=a:2", "is no spread level"),
        ("spread_weights", ",".join(f"{ZONE}=z{i}:1" for i in range(257)), "at most 256"),
        ("max_per", f"{ZONE}=-1", "not a whole number from 1"),
        ("max_per", "x" * 40_000, "is longer than 32,768"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_value_holds_back_that_pod_alone_and_shows_a_right_one(name, value, problem):
    h, sound = in_zones("a"), {"ha": "quorum", "ha_replicas": "3", "placement": SPREAD, "stable": "preferred"}
    group = {"labels": rules(group="g")}
    h.add(
        pod("bad", annotations=rules(**sound | {name: value}), **group),
        pod("good", annotations=rules(**sound), **group),
    )
    h.run()
    assert (h.node_of("bad"), bool(h.node_of("good"))) == (None, True)
    assert f"annotation moorage.dev/{name.replace('_', '-')}: " in h.message("bad")
    assert problem in h.message("bad")
    assert 'a right value is "' in h.message("bad")
    h.patch(pod("bad"), metadata={"annotations": rules(**{name: sound.get(name)})})
    h.run()
    assert h.node_of("bad")
    assert h.problems == []


@pytest.mark.parametrize(
    "typed",
    [
        {"ha": " Quorum,\n", "ha_topology_key": f" {ZONE} "},
        {"ha": "COPIES = 3 , ", "ha_topology_key": ZONE, "ha_replicas": " 3 "},
        {
            "placement": f"\n Spread = {ZONE} ,\n",
            "spread_weights": f" {ZONE} = a : 1.0 ,",
            "stable": "Preferred ",
        },
        {"max_per": f" {ZONE} = 1, "},
    ],
)
def test_spaces_letter_case_and_a_trailing_comma_are_no_errors(typed):
    h, db = in_zones("abc"), stateful_set(3, **typed)
    h.add(db, *(member(db, i) for i in range(3)))
    h.run()
    assert spread(h) == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize(
    ("name", "advice"), [("placment", "did you mean moorage.dev/placement?"), ("group", "make it a label")]
)
def test_an_unknown_annotation_gets_a_warning(name, advice):
    h = in_zones("a")
    h.add(pod("p", annotations=rules(**{name: "x"})))
    h.run()
    assert reasons(h, "p") == ["UnknownAnnotation", "Scheduled"]
    assert advice in h.events("p")[0][1]


def without(plugin, point):
    return {"profiles": [{"plugins": {point: {"disabled": [{"name": plugin}]}}}]}


@pytest.mark.parametrize("point", ["multiPoint", "filter"])
@pytest.mark.parametrize(
    ("plugin", "asks"), [("HighAvailability", {"ha": "quorum"}), ("PlacementTree", {"max_per": f"{ZONE}=1"})]
)
def test_a_requirement_whose_plugin_is_off_makes_the_pod_wait(plugin, asks, point):
    h = in_zones("a", config=without(plugin, point))
    h.add(pod("p", annotations=rules(**asks)))
    h.run()
    assert f"the plugin {plugin} is switched off" in h.message("p")
    h.add(pod("stranger", nodeName="a0"))
    assert h.run() == []


@pytest.mark.parametrize("point", ["multiPoint", "prefer"])
def test_a_preference_whose_plugin_is_off_gets_a_warning(point):
    h = in_zones("a", config=without("PlacementTree", point))
    h.add(pod("p", annotations=rules(placement=SPREAD)))
    h.run()
    assert reasons(h, "p") == ["PluginSwitchedOff", "Scheduled"]


def test_disabling_every_pre_filter_waives_nothing():
    h, db = in_zones("a", config=without("*", "preFilter")), stateful_set(3, ha="quorum")
    h.add(member(db, 0), pod("plain"))
    h.run()
    assert "needs the size" in h.message("db-0")
    assert h.node_of("plain")
