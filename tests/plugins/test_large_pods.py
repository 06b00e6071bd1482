"""Whatever one tenant puts in its pods, each step is short, no rule is waived, and others' pods stay cheap."""

import pytest

from moorage.cluster.lru import Lru
from moorage.cluster.matching import MAX_UPKEEP
from moorage.engine.cycle.attempt import TRY_CAP
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import container
from tests.plugins.random_pods import HOST, PREFERRED, REQUIRED, ZONE


def expressions(*requirements):
    return {
        "matchExpressions": [{"key": k, "operator": op, "values": values} for k, op, *values in requirements]
    }


def everywhere(key, *requirements):
    return {"topologyKey": key, "labelSelector": expressions(*requirements), "namespaceSelector": {}}


def avoiding(terms, how=REQUIRED):
    terms = terms if how == REQUIRED else [{"weight": 1, "podAffinityTerm": each} for each in terms]
    return {"podAntiAffinity": {how: terms}}


def cluster(*manifests):
    h = Harness(validate=False)
    h.add(node("a", zone="east", cpu=64), node("b", zone="west"), *manifests)
    h.run()
    return h


def work_of_a_plain_pod(h, name="plain"):
    before = h.engine.cluster.work.total
    h.add(pod(name, namespace="other", cpu=1, labels={"app": "web"}))
    h.run()
    assert h.node_of(name, "other")
    return h.engine.cluster.work.total - before


@pytest.mark.parametrize("how", [REQUIRED, PREFERRED], ids=["required", "preferred"])
@pytest.mark.parametrize(
    ("term", "node_name"),
    [
        (lambda i: everywhere(f"key-{i}"), "a"),
        (lambda i: everywhere(ZONE, (f"k{i}", "DoesNotExist")), "b"),
        (lambda i: everywhere(ZONE, (f"k{i}", "DoesNotExist"), ("app", "NotIn", "web")), "a"),
    ],
    ids=["each has its own topology key", "all select the pod", "all nearly select the pod"],
)
def test_a_running_pods_15000_terms_are_heeded_and_leave_a_plain_pod_cheap(how, term, node_name):
    h = cluster(pod("loud", nodeName="a", affinity=avoiding([term(i) for i in range(15_000)], how)))
    assert work_of_a_plain_pod(h) < work_of_a_plain_pod(cluster()) + 500
    assert (h.node_of("plain", "other"), h.problems) == (node_name, [])


def test_200_running_pods_whose_bans_all_differ_do_not_make_a_plain_pod_wait():
    terms = [[everywhere(HOST, (f"k{j}-{i}", "DoesNotExist")) for i in range(100)] for j in range(200)]
    h = cluster(*(pod(f"loud-{j}", nodeName="a", affinity=avoiding(each)) for j, each in enumerate(terms)))
    assert work_of_a_plain_pod(h) < 2000
    assert h.node_of("plain", "other") == "b"


def spread(i):
    return {"topologyKey": f"k{i}", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}


def node_terms(count):
    terms = [expressions((ZONE, "In", f"z{i}")) for i in range(count)]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


TOO_MUCH = {
    "its pod affinity terms": lambda: {
        "affinity": {
            "podAffinity": {REQUIRED: [everywhere(ZONE, (f"k{i}", "Exists")) for i in range(16_000)]}
        }
    },
    "its topology spread constraints": lambda: {"topologySpreadConstraints": list(map(spread, range(5000)))},
    "its node selectors": lambda: {"affinity": node_terms(15_000)},
    "its host ports": lambda: {"containers": [container(ports=[{"hostPort": 1 + i} for i in range(60_000)])]},
}


@pytest.mark.parametrize("cause", TOO_MUCH)
def test_a_pod_with_too_much_to_check_waits_and_says_what(cause):
    h = cluster(pod("large", **TOO_MUCH[cause]()))
    assert h.node_of("large") is None
    assert h.message("large").startswith("too costly to schedule")
    assert h.message("large").endswith(cause)
    assert work_of_a_plain_pod(h) <= work_of_a_plain_pod(cluster())


def test_a_thousand_required_terms_are_all_enforced():
    wanted = {f"k{i}": "v" for i in range(1000)}
    terms = [everywhere(ZONE, (key, "In", "v")) for key in wanted]
    h = cluster(
        pod("nearly", nodeName="a", labels={**wanted, "k500": "other"}),
        pod("partner", nodeName="b", labels=wanted),
        pod("large", affinity={"podAffinity": {REQUIRED: terms}}),
    )
    assert h.node_of("large") == "b"


def test_a_running_pod_with_thousands_of_ports_keeps_each_until_it_goes():
    hog = pod("hog", nodeName="a", containers=[container(ports=[{"hostPort": 1 + i} for i in range(5000)])])
    one = [container(ports=[{"hostPort": 4321, "hostIP": "10.0.0.1"}])]
    h = cluster(hog, pod("first", containers=one), pod("second", containers=one))
    assert (h.node_of("first"), h.node_of("second")) == ("b", None)
    h.delete(hog)
    h.run()
    assert h.node_of("second") == "a"


def test_resources_that_no_node_has_are_refused_without_a_look_at_each():
    h = cluster()
    h.add(pod("large", resources={f"example.com/r{i}": 1 for i in range(20_000)}))
    before = h.engine.cluster.work.total
    h.run()
    assert "Insufficient example.com/r0" in h.message("large")
    assert h.engine.cluster.work.total - before < TRY_CAP // 4


def test_counts_that_a_tenant_leaves_behind_are_not_all_kept_up_for_others_pods(monkeypatch):
    terms = [everywhere(ZONE, (f"k{i}", "Exists")) for i in range(400)]
    h = cluster(pod("large", cpu=1000, affinity=avoiding(terms)))
    work_of_a_plain_pod(h)
    matched = []
    monkeypatch.setattr("moorage.PodSelector.matches", lambda self, pod: matched.append(pod))
    h.add(pod("another", namespace="other", nodeName="a"))
    assert 0 < len(matched) <= MAX_UPKEEP


def test_a_count_that_outlasts_a_step_goes_on_and_follows_the_pods_meanwhile():
    wide = everywhere(ZONE, ("app", "Exists"), *((f"k{i}", "DoesNotExist") for i in range(4000)))
    others = [pod(f"p{i}", nodeName="a" if i else "b", labels={"app": "web"}) for i in range(130)]
    h = cluster(*others)
    h.add(pod("large", affinity=avoiding([wide])))
    assert h.engine.step()
    assert h.place_in_queue("large") == "in flight"
    h.delete(others[0], others[-1])
    h.run()
    assert h.node_of("large") == "b"
    h.engine.cluster.validate()


def test_a_cache_that_is_a_little_too_small_still_mostly_hits():
    cache, built = Lru(100), []
    for key in list(range(110)) * 20:
        cache.get(key, lambda: built.append(1) or True)
    assert len(built) < 110 * 20 // 2
    assert len(list(cache)) == 100
