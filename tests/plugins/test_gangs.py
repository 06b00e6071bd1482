import pytest

from moorage import Plugin, Status
from moorage.testing import Harness, node, pod
from tests.plugins.support import HOST, ZONE, rules, spread

LABEL = "scheduling.x-k8s.io/pod-group"


def gang(name, size, count=None, cpu=4, more=None, **fields):
    asks = rules(gang=name, gang_size=str(size), **(more or {}))
    return [
        pod(f"{name}-{i}", cpu=cpu, annotations=asks, **fields)
        for i in range(size if count is None else count)
    ]


def run(*manifests, nodes=4, plugins=()):
    h = Harness(*plugins)
    h.add(*(node(f"n{i}", cpu=4) for i in range(nodes)), *manifests)
    h.run()
    return h


def running(h):
    return sorted(each.name for each in h.engine.cluster.pods.values())


def names(pods):
    return sorted(each["metadata"]["name"] for each in pods)


def pod_group(name, members, **resources):
    spec = {"minMember": members, "minResources": resources}
    metadata = {"name": name, "namespace": "default"}
    return {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": metadata,
        "spec": spec,
    }


def test_two_gangs_that_each_need_the_whole_cluster_run_one_after_the_other():
    a, b, h = gang("a", 4), gang("b", 4), run()
    for each in (one for pair in zip(a, b, strict=True) for one in pair):
        h.add(each)
        h.run()
    assert running(h) == names(a)
    for each in a:
        assert not set(running(h)) & set(names(b))
        h.delete(each)
        h.run()
    assert running(h) == names(b)


def test_an_incomplete_gang_says_how_many_exist_and_gated_members_are_not_there():
    *two, last = gang("g", 3)
    last["spec"]["schedulingGates"] = [{"name": "later"}]
    h = run(two[0], last)
    h.add(two[1])
    h.run()
    assert running(h) == []
    assert all("gang g has 2 of 3 members" in h.message(name) for name in names(two))
    h.add(node("more"))
    assert h.run() == []
    h.patch(last, spec={"schedulingGates": None})
    h.run()
    assert len(running(h)) == 3


def test_a_gang_that_cannot_fit_holds_nothing_makes_no_attempts_and_lets_smaller_pods_pass():
    h = run(*gang("g", 5))
    assert (
        "gang g cannot be placed whole: 4 of 5 fit, and g-4 found no node: 4 Insufficient cpu"
        in h.message("g-0")
    )
    h.advance(3600)
    h.add(pod("small", cpu=1))
    assert h.run() == ["small"]
    assert running(h) == ["small"]
    h.add(node("n4"), node("n5"))
    h.run()
    assert len(running(h)) == 6


def test_members_beyond_the_size_go_one_by_one():
    assert len(running(run(*gang("g", 3, count=5)))) == 4


def test_a_gang_made_anew_is_all_or_nothing_again():
    members = gang("g", 4)
    h = run(*members)
    h.delete(*members, node("n0"))
    h.add(*members)
    h.run()
    assert running(h) == []


def test_after_a_restart_a_half_bound_gang_is_finished_before_older_pods():
    h, members = Harness(), gang("g", 4)
    h.add(*(node(f"n{i}") for i in range(4)), pod("older", cpu=4))
    h.advance(60)
    for i in (0, 1):
        members[i]["spec"]["nodeName"] = f"n{i}"
    h.add(*members)
    h.run()
    assert running(h) == names(members)


def test_a_binding_that_fails_is_retried_with_its_room_kept():
    h = run()
    h.auto_bind = False
    h.add(*gang("g", 4), pod("rival", cpu=4))
    h.run()
    h.finish_binding("g-0", Status.error("denied"))
    h.run()
    h.advance(1)
    h.run()
    assert sorted(h.binding) == [f"default/g-{i}" for i in range(4)]


def test_a_failure_undoes_the_reservations_in_reverse():
    calls = []

    class Notes(Plugin):
        def reserve(self, pod, node):
            calls.append(f"+{pod.name}")

        def unreserve(self, pod, node):
            calls.append(f"-{pod.name}")

    run(*gang("g", 3), nodes=2, plugins=[Notes])
    assert calls == ["+g-0", "+g-1", "-g-1", "-g-0"]


def test_a_member_for_which_pre_enqueue_raises_is_not_placed_with_the_others():
    class Broken(Plugin):
        def pre_enqueue(self, pod):
            if pod.name == "g-1":
                raise RuntimeError("no quota service")

    h = run(*gang("g", 2), plugins=[Broken])
    assert running(h) == []
    assert "no quota service" in h.message("g-0")

    h = run(*gang("g", 2, count=3), plugins=[Broken])
    assert running(h) == ["g-0", "g-2"]
    assert "no quota service" in h.message("g-1")


def test_a_gang_goes_once_pre_enqueue_stops_raising():
    class Flaky(Plugin):
        _down = True

        def pre_enqueue(self, pod):
            if pod.name == "g-1" and self._down:
                raise RuntimeError("no quota service")

    h = run(*gang("g", 2), plugins=[Flaky])
    h.plugin(Flaky)._down = False
    h.advance(10)
    h.run()
    assert running(h) == ["g-0", "g-1"]


def test_a_member_may_need_one_that_is_tried_later():
    worker, launcher = gang("g", 2, cpu=1)
    launcher["metadata"]["labels"] = {"role": "launcher"}
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"role": "launcher"}}}
    worker["spec"]["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    assert len(running(run(worker, launcher))) == 2


def test_a_gang_is_a_group_for_the_other_rules():
    assert set(
        spread(run(*gang("g", 4, cpu=1, more={"max_per": f"{HOST}=1"}), node("vast", cpu=99)), HOST).values()
    ) == {1}


def test_the_topology_key_confines_it_to_the_fullest_domain_that_takes_it_all():
    sizes = {"empty": 4, "snug": 4, "small": 2}
    nodes = [node(f"{zone}{i}", zone=zone) for zone, size in sizes.items() for i in range(size)]
    busy = [pod(f"on-{name}", cpu=4, nodeName=name) for name in ("snug0", "small0")]
    members = gang("g", 3, more={"gang_topology_key": ZONE})
    h = run(*nodes, *busy, *members, nodes=0)
    assert spread(h) == {"snug": 4, "small": 1}
    h.delete(members[0], node(h.node_of("g-0")))
    h.add(members[0])
    h.run()
    assert f"outside {ZONE}=snug" in h.message("g-0")


class TestPreemption:
    def low(self, count):
        return [pod(f"low-{i}", cpu=4, nodeName=f"n{i}", priority=0 if i < count else 99) for i in range(4)]

    def test_nobody_is_evicted_unless_all_of_it_then_fits(self):
        h = run(*self.low(2), *gang("g", 3, priority=9))
        assert (h.evicted, len(h.engine.holds())) == ([], 0)

    @pytest.mark.parametrize(("outsider", "evicted"), [({"priority": 5}, ["low"]), ({"cpu": 0}, [])])
    def test_a_member_is_never_the_victim_of_another(self, outsider, evicted):
        worker, launcher = gang("g", 2)
        launcher["spec"]["priority"] = 9
        second = node("second", cpu=4 if evicted else 1)
        h = run(second, pod("low", **{"cpu": 4, **outsider}, nodeName="second"), worker, launcher, nodes=1)
        assert (h.evicted, running(h)) == (evicted, ["low"])

    def test_a_member_evicts_an_outsider_from_beside_a_lower_member(self):
        [worker], [_, launcher] = gang("g", 2, count=1, priority=1), gang("g", 2, cpu=2, priority=9)
        outsider = pod("outsider", cpu=4, nodeName="n", priority=5)
        h = run(node("n", cpu=8), outsider, worker, launcher, nodes=0)
        assert h.evicted == ["outsider"]
        h.delete(outsider)
        h.run()
        assert {each.name: each.priority for each in h.engine.cluster.pods.values()} == {"g-0": 1, "g-1": 9}

    def test_it_evicts_once_keeps_the_room_and_is_bound_when_all_victims_are_gone(self):
        h = run(
            *self.low(3), *gang("g", 3, priority=9), pod("rival", cpu=4, priority=9, preemptionPolicy="Never")
        )
        for name in list(h.evicted):
            assert not [each for each in running(h) if not each.startswith("low")]
            h.delete(pod(name))
            h.run()
        assert sorted(h.evicted) == ["low-0", "low-1", "low-2"]
        assert running(h) == ["g-0", "g-1", "g-2", "low-3"]


class TestPodGroup:
    def test_members_wait_for_it_and_take_their_number_from_it(self):
        h = run(*(pod(f"w{i}", cpu=1, labels={LABEL: "job"}) for i in range(2)))
        assert "create the PodGroup job" in h.message("w0")
        h.add(pod_group("job", 3))
        h.run()
        assert "has 2 of 3 members" in h.message("w0")
        h.patch(pod_group("job", 3), spec={"minMember": 2})
        h.run()
        assert running(h) == ["w0", "w1"]

    def test_min_resources_must_be_free_before_the_first_is_bound(self):
        h = run(
            pod("hog", cpu=4, nodeName="n0"),
            pod_group("spark", 1, cpu="13"),
            pod("driver", cpu=1, labels={LABEL: "spark"}),
        )
        assert "needs 13 of cpu to be free" in h.message("driver")
        h.delete(pod("hog"))
        h.run()
        assert running(h) == ["driver"]


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        (
            {"annotations": {"pod-group-name": "g"}},
            "does not read gangs named by pod-group-name",
        ),
        ({"workloadRef": {"name": "w"}}, "does not read gangs named by spec.workloadRef"),
        ({"schedulingGroup": {"podGroupName": "g"}}, "does not read gangs named by spec.schedulingGroup"),
        ({"annotations": rules(gang="g", gang_size="many")}, "annotation moorage.dev/gang-size: 'many'"),
        ({"annotations": rules(gang_size="2")}, "names no gang"),
        ({"annotations": rules(gang="g")}, "gang g has no size"),
    ],
)
def test_a_gang_that_cannot_be_read_waits_and_says_so(fields, told):
    h = run(pod("p", **fields))
    assert running(h) == []
    assert told in h.message("p")


def test_a_configuration_may_call_it_coscheduling():
    named, none = [{"name": "Coscheduling"}], [{"name": "*"}]
    plugins = {
        "multiPoint": {"enabled": named},
        "queueSort": {"enabled": named, "disabled": none},
        "permit": {"enabled": named},
    }
    arguments = [{"name": "Coscheduling", "args": {"permitWaitingTimeSeconds": 10}}]
    h = Harness(config={"profiles": [{"plugins": plugins, "pluginConfig": arguments}]})
    h.add(node("n"), *gang("g", 2))
    h.run()
    assert "cannot be placed whole" in h.message("g-0")
