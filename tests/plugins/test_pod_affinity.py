from moorage.testing import Harness, node, pod

ZONE = "topology.kubernetes.io/zone"


def term(**labels):
    return {"topologyKey": ZONE, "labelSelector": {"matchLabels": labels}}


def beside(*terms):
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": list(terms)}}


def away_from(*terms):
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": list(terms)}}


def namespace(name, **labels):
    return {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": name, "labels": {"name": name, **labels}},
    }


def run(*manifests):
    h = Harness()
    h.add(node("a", zone="a"), *manifests)
    h.run()
    return h


def test_a_pod_with_no_rules_wakes_when_the_pod_that_shuns_it_goes():
    h = run(pod("loner", nodeName="a", affinity=away_from(term(app="web"))), pod("p", labels={"app": "web"}))
    assert "1 node(s) didn't satisfy existing pods anti-affinity rules" in h.message("p")
    h.add(pod("stranger", nodeName="a"))
    h.delete(pod("stranger"))
    assert h.run() == []
    h.delete(pod("loner"))
    h.run()
    assert h.node_of("p") == "a"


def test_only_a_pod_that_matches_its_own_terms_may_be_the_first_and_only_on_a_node_with_the_key():
    wish = beside(term(app="web"))
    h = run(node("bare", cpu=99), pod("follower", affinity=wish))
    assert "2 node(s) didn't match pod affinity rules" in h.message("follower")
    h.add(pod("founder", cpu=1, labels={"app": "web"}, affinity=wish))
    h.run()
    assert (h.node_of("founder"), h.node_of("follower")) == ("a", "a")


def test_it_may_be_the_first_again_once_the_last_of_its_group_is_gone():
    h = run(node("b", zone="b", unschedulable=True), pod("last", labels={"app": "web"}, nodeName="b"))
    h.add(pod("p", labels={"app": "web"}, affinity=beside(term(app="web"))))
    h.run()
    h.delete(pod("last"))
    h.run()
    assert h.node_of("p") == "a"


def test_two_required_terms_need_one_pod_that_matches_both():
    halves = [pod("x", nodeName="a", labels={"x": "1"}), pod("y", nodeName="a", labels={"y": "1"})]
    h = run(*halves, pod("p", affinity=beside(term(x="1"), term(y="1"))))
    assert h.node_of("p") is None
    h.patch(pod("x"), metadata={"labels": {"y": "1"}})
    h.run()
    assert h.node_of("p") == "a"


def test_a_namespace_selector_with_not_in_leaves_out_the_named_namespace():
    others = {"matchExpressions": [{"key": "name", "operator": "NotIn", "values": ["default"]}]}
    shunning = away_from(term(app="web") | {"namespaceSelector": others})
    web = {"app": "web"}
    h = run(
        namespace("default"), namespace("other"), pod("first", nodeName="a", labels=web, affinity=shunning)
    )
    h.add(pod("same", labels=web, affinity=shunning), pod("foreign", namespace="other", labels=web))
    h.run()
    assert (h.node_of("same"), h.node_of("other/foreign")) == ("a", None)


def test_a_namespace_that_gains_the_selected_label_wakes_the_pod():
    wish = beside(term(app="db") | {"namespaceSelector": {"matchLabels": {"team": "x"}}})
    h = run(
        namespace("data"),
        pod("db", namespace="data", labels={"app": "db"}, nodeName="a"),
        pod("p", affinity=wish),
    )
    h.patch(namespace("data"), metadata={"labels": {"other": "label"}})
    assert h.run() == []
    h.patch(namespace("data"), metadata={"labels": {"team": "x"}})
    h.run()
    assert h.node_of("p") == "a"


def test_a_running_pods_preference_sways_a_pod_that_has_none():
    preferred = [{"weight": 10, "podAffinityTerm": term(app="web")}]
    fond = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    h = run(
        node("b", zone="b", cpu=99),
        pod("cache", nodeName="a", affinity=fond),
        pod("p", cpu=1, labels={"app": "web"}),
    )
    assert h.node_of("p") == "a"
