"""`simulate` calls no unsafe change safe."""

from copy import deepcopy

import pytest

from moorage.testing.manifests import container, controlled_by, member, node, pod, workload
from tests.plugins.support import HOST, rules
from tests.whatif.support import ZONE, homes, simulated, stored, thing
from tests.whatif.test_simulate_volumes import DB, default_class

NODES = [node(name, zone=name) for name in "abc"]
QUORUM = rules(ha="quorum", ha_topology_key=ZONE)
UNREADY = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}


def running(kind, on, cpu=1, annotations=None, **spec):
    """As a dump has the workload `app`, with a pod on each of those nodes."""
    made = owner = workload(kind, pod("app", cpu=cpu, annotations=annotations), len(on), **spec)
    if kind == "Deployment":
        owner = deepcopy(made) | {"kind": "ReplicaSet"}
        owner["metadata"] |= {"name": "app-old", "ownerReferences": [controlled_by(made)]}
        owner["spec"]["template"]["metadata"]["labels"]["pod-template-hash"] = "old"
    return [stored(made), *(stored(member(owner, i, nodeName=name)) for i, name in enumerate(on))]


def edited(kind, replicas, cpu=1, annotations=None, **spec):
    return workload(kind, pod("app", cpu=cpu, annotations=annotations), replicas, **spec)


def budget(**spec):
    return thing(
        "policy/v1",
        "PodDisruptionBudget",
        "guard",
        spec={"selector": {"matchLabels": {"app": "app"}}, **spec},
    )


def test_a_member_that_is_not_ready_has_no_vote():
    db, first, *rest = running("StatefulSet", "abc", annotations=QUORUM)
    outcome = simulated(*NODES, db, first | UNREADY, *rest, flags=["--lose", f"{HOST}=b"])
    assert [(each["survivors"], each["losesQuorum"]) for each in outcome["loss"]["groups"]] == [(1, True)]
    assert not outcome["safe"]


@pytest.mark.parametrize(("kind", "waiting"), [("StatefulSet", 1), ("Deployment", 1), ("DaemonSet", 1)])
def test_a_template_that_fits_nowhere_stalls_its_rollout(kind, waiting):
    outcome = simulated(*NODES, *running(kind, "abc"), edited(kind, 3, cpu=64))
    assert list(homes(outcome).values()) == [None] * waiting
    assert [each["workload"] for each in outcome["stalled"]] == [f"{kind}/app"]


@pytest.mark.parametrize(("unavailable", "safe"), [(0, False), (1, True)])
def test_a_rollout_on_full_nodes_ends_only_if_a_pod_may_be_unavailable(unavailable, safe):
    strategy = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": unavailable}}
    outcome = simulated(
        *NODES, *running("Deployment", "abc", cpu=3), edited("Deployment", 3, cpu=4, strategy=strategy)
    )
    assert (outcome["safe"], len(outcome["pods"])) == (safe, 3 if safe else 1)


def test_the_same_template_as_the_server_filled_it_in_is_no_change():
    dump = deepcopy(running("Deployment", "abc", cpu="3000m"))
    dump[0]["spec"]["template"]["spec"] |= {"dnsPolicy": "ClusterFirst", "securityContext": {}}
    assert simulated(*NODES, *dump, edited("Deployment", 3, cpu=3))["pods"] == []


def test_a_scale_down_frees_room_in_the_controllers_order():
    given = [
        *NODES[:2],
        *running("Deployment", "aab", cpu=2),
        edited("Deployment", 1, cpu=2),
        pod("large", cpu=4),
    ]
    assert homes(simulated(*given)) == {"large": "a"}


def test_an_ordered_set_stops_at_its_first_pending_member():
    outcome = simulated(*NODES, edited("StatefulSet", 9, cpu=3))
    assert list(homes(outcome).values()).count(None) == 1
    assert outcome["stalled"][0]["message"] == "5 later members are not made, since app-3 is not Ready"


def test_a_pod_that_was_pending_before_is_marked_and_fails_unless_that_is_accepted():
    given = [*NODES, stored(pod("old", cpu=9)), pod("new")]
    assert [each["pendingBefore"] for each in simulated(*given)["pods"]] == [True, False]
    assert simulated(*given, flags=["--ignore-pending"])["safe"]
    assert not simulated(*given, pod("huge", cpu=9), flags=["--ignore-pending"])["safe"]


@pytest.mark.parametrize(
    ("spec", "blocked"), [({"maxUnavailable": 0}, 2), ({"minAvailable": "100%"}, 2), ({"minAvailable": 2}, 0)]
)
def test_a_drain_goes_as_far_as_the_budget_lets_it(spec, blocked):
    outcome = simulated(*NODES, *running("Deployment", "aab"), budget(**spec), flags=["--drain", f"{HOST}=a"])
    assert [each["by"] for each in outcome["drain"]["blocked"]] == ["default/guard"] * blocked
    assert (outcome["safe"], "a" in homes(outcome).values()) == (not blocked, False)


def test_a_required_member_does_not_leave_a_drained_node():
    db = running("StatefulSet", "a", annotations=rules(stable="required"))
    assert homes(simulated(*NODES, *db, flags=["--drain", f"{HOST}=a"])) == {"app-0": None}


@pytest.mark.parametrize("guarded", [True, False])
def test_a_drain_with_no_budget_can_cost_a_quorum(guarded):
    given = [*NODES, node("d"), node("e"), *running("StatefulSet", "abc", annotations=rules(ha="quorum"))]
    outcome = simulated(*given, *[budget(maxUnavailable=1)] * guarded, flags=["--drain", f"{ZONE} in (a,b)"])
    assert (outcome["safe"], len(outcome["quorumsLost"])) == (guarded, not guarded)


def test_each_domain_is_lost_in_turn_and_alone():
    outcome = simulated(
        *NODES,
        *running("Deployment", "abc", cpu=2),
        node("d", zone="a"),
        *[stored(member(workload("ReplicaSet", pod("big", cpu=4), 1), 0, nodeName="d"))],
        flags=["--lose-each", ZONE],
    )
    assert [(each["domain"], len(each["pending"])) for each in outcome["losses"]] == [
        ("a", 1),
        ("b", 0),
        ("c", 0),
    ]
    assert (outcome["safe"], outcome["pods"]) == (False, [])


@pytest.mark.parametrize(("cpu", "replicas", "added"), [(3, 3, 0), (3, 8, 5), (1, 24, 5), (9, 1, None)])
def test_the_fewest_nodes_to_add_count_their_daemons(cpu, replicas, added):
    daemons = workload("DaemonSet", pod("logs", cpu=1), 0)
    outcome = simulated(*NODES, daemons, edited("Deployment", replicas, cpu), flags=["--add-nodes", "a"])
    assert (outcome["addedNodes"], outcome["safe"]) == (added, added is not None)
    assert added is not None or "Insufficient cpu" in outcome["addedNodesReason"]


@pytest.mark.parametrize("opted_in", [True, False])
def test_rules_that_kube_scheduler_would_ignore_are_said(opted_in):
    db = workload("StatefulSet", pod("db", annotations=QUORUM, schedulerName="default-scheduler"), 3)
    namespace = thing("v1", "Namespace", "default")
    namespace["metadata"]["labels"] = {"moorage.dev/schedule": str(opted_in).lower()}
    outcome = simulated(*NODES, namespace, db)
    assert (outcome["safe"], len(outcome["rulesIgnored"])) == (opted_in, not opted_in)


def test_every_kind_that_is_passed_over_is_named_and_those_that_make_pods_are_unsafe():
    jobs = [{"template": {"spec": {"template": {"spec": {"containers": [container()]}}}}}]
    given = [
        thing("jobset.x-k8s.io/v1alpha2", "JobSet", "j", spec={"replicatedJobs": jobs}),
        thing("kafka.strimzi.io/v1beta2", "Kafka", "k", spec={"kafka": {"replicas": 3}}),
        stored(thing("monitoring.coreos.com/v1", "Prometheus", "p", spec={"replicas": 2})),
        thing("networking.k8s.io/v1", "Ingress", "i"),
        thing("gateway.networking.k8s.io/v1", "HTTPRoute", "r", spec={}),
    ]
    passed = {each["kind"]: each["unsafe"] for each in simulated(*NODES, *given)["passedOver"]}
    assert passed == {
        "JobSet": True,
        "Kafka": True,
        "Prometheus": False,
        "Ingress": False,
        "HTTPRoute": False,
    }
    assert [
        simulated(*NODES, *given, flags=["--ignore", kinds])["safe"] for kinds in ("JobSet", "jobset,Kafka")
    ] == [False, True]


def test_a_field_from_a_newer_server_is_only_noted():
    outcome = simulated(stored(node("a", newField=1)), pod("p"))
    assert (outcome["safe"], "spec.newField" in outcome["notes"][0]) == (True, True)


def test_pods_that_claim_a_gpu_through_a_template_go_where_one_is_free_also_after_a_loss():
    api, wanted = (
        "resource.k8s.io/v1",
        {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}},
    )
    pool = {"generation": 1, "resourceSliceCount": 1}
    slices = [
        thing(
            api,
            "ResourceSlice",
            name,
            spec={
                "driver": "gpu.example.com",
                "nodeName": name,
                "pool": {"name": name, **pool},
                "devices": [{"name": "gpu-0"}],
            },
        )
        for name in "bc"
    ]
    given = [
        *NODES,
        *slices,
        thing(api, "DeviceClass", "gpu", spec={}),
        thing(api, "ResourceClaimTemplate", "one", spec={"spec": wanted}),
    ]
    template = pod("app", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}])
    assert sorted(homes(simulated(*given, workload("Deployment", template, 3))).values(), key=str) == [
        None,
        "b",
        "c",
    ]
    for lost, left in ("bc", "cb"):
        assert list(
            homes(
                simulated(*given, workload("Deployment", template, 1), flags=["--lose", f"{HOST}={lost}"])
            ).values()
        ) == [left]
    assert (
        simulated(*given, workload("Deployment", template, 3), flags=["--add-nodes", "b"])["addedNodes"] == 1
    )


@pytest.mark.parametrize(
    ("limit", "more"),
    [
        (thing("v1", "ResourceQuota", "q", spec={"hard": {"pods": 4}}), 2),
        (thing("v1", "ResourceQuota", "q", spec={"hard": {"requests.cpu": "3500m"}}), 1),
        (thing("v1", "ResourceQuota", "q", spec={"hard": {"limits.cpu": 99}}), 0),
        (thing("v1", "LimitRange", "r", spec={"limits": [{"type": "Container", "max": {"cpu": "500m"}}]}), 0),
    ],
)
def test_headroom_promises_no_pod_that_the_server_would_refuse_and_nor_does_a_change(limit, more):
    given = [*NODES, *running("Deployment", "ab"), limit]
    headroom = simulated(*given, flags=["--headroom", "deploy/app"])["headroom"]
    assert (headroom["replicas"], "the API server would refuse" in headroom["stoppedBy"]) == (more, True)
    assert not simulated(*given, edited("Deployment", 3 + more))["safe"]


def test_headroom_looks_past_a_size_at_which_a_quorum_does_not_fit():
    db = running("StatefulSet", "abc", cpu=2, annotations=QUORUM)
    assert simulated(*NODES, *db, flags=["--headroom", "sts/app"])["headroom"]["replicas"] == 3


def test_a_volume_is_tied_by_its_drivers_own_key():
    key = "topology.topolvm.io/node"
    nodes = [node(name, zone="z", cpu=cpu, labels={key: name}) for name, cpu in (("a", 64), ("b", 2))]
    local = default_class(volumeBindingMode="WaitForFirstConsumer") | {"provisioner": "topolvm.io"}
    assert homes(simulated(*nodes, local, DB, flags=["--lose", f"{HOST}=a"])) == {"db-0": None}


@pytest.mark.parametrize("shown", [True, False])
def test_a_gpu_pod_gets_the_toleration_that_running_pods_show_to_be_added(shown):
    gpu, taint = {"nvidia.com/gpu": 1}, {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
    there = stored(
        pod("old", resources=gpu, nodeName="g", tolerations=[{**taint, "operator": "Exists"}] * shown)
    )
    outcome = simulated(
        node("g", resources={"nvidia.com/gpu": 2}, taints=[taint]), there, pod("p", resources=gpu)
    )
    assert homes(outcome) == {"p": "g" if shown else None}


@pytest.mark.parametrize(
    ("before", "after", "rolls"),
    [
        ({}, {"automountServiceAccountToken": False}, True),
        ({"automountServiceAccountToken": False}, {}, True),
        ({"terminationGracePeriodSeconds": 30}, {"terminationGracePeriodSeconds": 0}, True),
        ({"terminationGracePeriodSeconds": 0}, {}, True),
        ({"hostname": "1.1"}, {"hostname": "1.10"}, True),
        ({}, {"hostNetwork": False}, False),
    ],
)
def test_a_false_or_a_zero_changes_a_template_where_the_server_keeps_it(before, after, rolls):
    dump, change = deepcopy(running("Deployment", "abc")), edited("Deployment", 3)
    dump[0]["spec"]["template"]["spec"] |= before
    change["spec"]["template"]["spec"] |= after
    assert len(simulated(*NODES, *dump, change)["pods"]) == 3 * rolls


def test_a_taint_that_evicts_can_cost_a_quorum():
    tainted = [each | {"spec": {"taints": [{"key": "k", "effect": "NoExecute"}]}} for each in NODES[:2]]
    outcome = simulated(*map(stored, NODES), *running("StatefulSet", "abc", annotations=QUORUM), *tainted)
    assert (len(outcome["quorumsLost"]), outcome["safe"]) == (1, False)


@pytest.mark.parametrize(("most", "safe"), [(1, True), (2, False)])
def test_a_stateful_set_updates_as_many_at_once_as_it_allows(most, safe):
    strategy = {"rollingUpdate": {"maxUnavailable": most}}
    change = edited("StatefulSet", 3, cpu=2, annotations=QUORUM, updateStrategy=strategy)
    assert simulated(*NODES, *running("StatefulSet", "abc", annotations=QUORUM), change)["safe"] == safe
