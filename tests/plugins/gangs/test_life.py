"""A gang from its PodGroup to its last member, across replacements, later jobs and restarts."""

from datetime import UTC, datetime

import pytest

from moorage import Groups, Plugin, Status
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member, workload
from moorage_plugins.gang import Gang
from tests.plugins.support import rules
from tests.plugins.test_gangs import LABEL, gang, pod_group, run, running

SUCCEEDED, FAILED = ({"phase": each} for each in ("Succeeded", "Failed"))
VOLCANO = "scheduling.k8s.io/group-name"


def job(name, pods, size=3, uid=None, kind="Job", **status):
    made = workload("Job", pod(name, cpu=4, annotations=rules(gang="g", gang_size=str(size))), pods)
    made["metadata"]["uid"], made["apiVersion"], made["spec"]["parallelism"] = uid or name, "batch/v1", pods
    return (
        made | {"status": status} | ({} if kind == "Job" else {"apiVersion": "example.com/v1", "kind": kind})
    )


def members(*jobs):
    return [member(each, i) for each in jobs for i in range(each["spec"]["parallelism"])]


class TestSuccesses:
    @pytest.mark.parametrize(
        "jobs", [[job("a", 3)], [job("a", 2), job("b", 1)], [job("a", 3, kind="Training")]]
    )
    def test_they_count_when_their_pods_are_deleted(self, jobs):
        *done, last = members(*jobs)
        h = run(*jobs, *done, last)
        for each, status in [(last, FAILED), *((each, SUCCEEDED) for each in done)]:
            h.patch(each, status=status)
            h.delete(each)
        h.advance(600)
        h.add(again := member(jobs[-1], 9))
        h.run()
        assert running(h) == [again["metadata"]["name"]]

    @pytest.mark.parametrize("jobs", [[job("a", 3, succeeded=2)], [job("a", 2, succeeded=2), job("b", 1)]])
    def test_after_a_restart_the_jobs_tell(self, jobs):
        assert len(running(run(*jobs, member(jobs[-1], 9)))) == 1

    @pytest.mark.parametrize("later", [job("b", 3), job("a", 3, uid="new"), job("b", 3, kind="Training")])
    @pytest.mark.parametrize("succeeded", [2, 3])
    def test_an_earlier_job_never_counts_for_a_later_one(self, later, succeeded):
        h = run(earlier := job("a", 3), *members(earlier), nodes=3)
        for i, each in enumerate(members(earlier)):
            h.patch(each, status=SUCCEEDED if i < succeeded else FAILED)
        h.patch(earlier, status={"succeeded": succeeded})
        h.delete(node("n1"), node("n2"))
        h.add(later, *members(later))
        h.run()
        assert running(h) == []

    def test_nor_does_one_that_still_runs(self):
        h = run(earlier := job("a", 3), *members(earlier))
        h.add(later := job("b", 3), *members(later))
        h.run()
        assert running(h) == ["a-0", "a-1", "a-2"]


def test_missing_members_go_together():
    head, *workers = gang("g", 4)
    h = run(head, *workers)
    h.delete(*workers, node(h.node_of("g-3")))
    for each, there in zip(workers, (2, 3, 0), strict=True):
        h.add(each)
        h.run()
        assert running(h) == ["g-0"]
        assert (f"has {there} of 4 members" if there else "2 of 3 fit") in h.message(each["metadata"]["name"])
    h.add(node("more"))
    h.run()
    assert len(running(h)) == 4


class TestReadiness:
    def waiting(self):
        class Disk(Plugin):
            def pre_bind_pre_flight(self, pod, node):
                return None if pod.name == "g-1" else Status.skip()

            async def pre_bind(self, pod, node, api):
                pass

        h = run(plugins=[Disk])
        h.auto_bind = False
        h.add(*gang("g", 3))
        h.run()
        h.finish_binding("g-0")
        h.finish_binding("g-2")
        assert self.bound(h) == 0
        return h

    def bound(self, h):
        return sum(bool(h.node_of(f"g-{i}")) for i in (0, 2))

    def test_no_member_is_bound_until_all_are_ready(self):
        h = self.waiting()
        h.advance(10)
        assert "until g-1 and all others" in h.events("g-0")[-1][1]
        h.finish_binding("g-1")
        assert (self.bound(h), bool(h.node_of("g-1"))) == (2, True)

    def test_one_that_fails_takes_the_others_back(self):
        h = self.waiting()
        h.finish_binding("g-1", Status.error("the volume never came"))
        assert (self.bound(h), running(h)) == (0, [])
        assert "the volume never came" in h.message("g-0")
        h.auto_bind = True
        h.advance(10)
        h.run()
        assert self.bound(h) == 2

    def test_so_does_one_that_is_deleted(self):
        h = self.waiting()
        h.delete(pod("g-1"))
        h.advance(10)
        h.run()
        assert (running(h), h.engine.holds()) == ([], [])


class TestMinResources:
    def of(self, group, name, **fields):
        return pod(f"{group}-{name}", cpu=1, labels={LABEL: group}, **fields)

    def two_applications(self, **spec):
        groups = [pod_group(name, 1, cpu="3") for name in "ab"]
        groups[0]["spec"] |= spec
        h = run(*groups, self.of("a", "driver"), self.of("b", "driver"), nodes=1)
        assert running(h) == ["a-driver"]
        return h

    def test_an_application_that_has_started_gets_its_executors(self):
        h = self.two_applications()
        h.add(pod("other", cpu=2), self.of("a", "0"), self.of("a", "1"))
        h.run()
        assert (running(h), h.engine.holds()) == (["a-0", "a-1", "a-driver"], [])
        h.delete(self.of("a", "1"))
        h.run()
        assert "other" in running(h)

    @pytest.mark.parametrize(("spec", "seconds"), [({}, 300), ({"scheduleTimeoutSeconds": 20}, 20)])
    def test_the_room_is_kept_until_the_time_is_up(self, spec, seconds):
        h = self.two_applications(**spec)
        for passed, count in [(seconds - 1, 1), (2, 2)]:
            h.advance(passed)
            h.run()
            assert len(running(h)) == count

    def test_or_until_its_pods_are_gone(self):
        h = self.two_applications()
        h.delete(self.of("a", "driver"))
        h.run()
        assert running(h) == ["b-driver"]

    def test_a_more_urgent_pod_may_take_it(self):
        h = self.two_applications()
        h.add(pod("urgent", cpu=3, priority=9))
        h.run()
        assert (running(h), h.evicted) == (["a-driver", "urgent"], [])

    @pytest.mark.parametrize(("ago", "kept"), [(290, True), (310, False)])
    def test_it_is_kept_across_a_restart(self, ago, kept):
        h, driver = Harness(), self.of("a", "driver", nodeName="n")
        at = datetime.fromtimestamp(h.now - ago, UTC).isoformat()
        driver["status"] = {
            "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": at}]
        }
        h.add(node("n"), pod_group("a", 1, cpu="3"), driver, pod("other", cpu=2))
        h.run()
        assert (h.node_of("other") is None) == kept

    def test_only_nodes_that_the_members_may_use_count(self):
        tainted = node("t", cpu=64) | {"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}}
        h = run(tainted, pod_group("a", 1, cpu="5"), self.of("a", "driver"), nodes=1)
        assert "needs 5 of cpu to be free" in h.message("a-driver")

    def test_it_preempts_for_all_of_it_and_no_more_and_keeps_the_room_meanwhile(self):
        low = [pod(f"low-{i}", cpu=2, nodeName=f"n{i // 2}", priority=i) for i in range(8)]
        h = run(*low, pod_group("a", 1, cpu="5"), self.of("a", "driver", priority=99))
        assert sorted(h.evicted) == ["low-0", "low-1", "low-2"]
        for name in list(h.evicted):
            assert "a-driver" not in running(h)
            h.delete(pod(name))
            h.add(pod(f"again-{name}", cpu=2))
            h.run()
        h.add(*(self.of("a", i, priority=99) for i in range(4)))
        h.run()
        assert (len(h.evicted), sum(each.startswith("a-") for each in running(h))) == (3, 5)

    def test_nobody_is_evicted_if_that_is_not_enough(self):
        h = run(
            pod("low", cpu=4, nodeName="n0"), pod_group("a", 1, cpu="17"), self.of("a", "driver", priority=9)
        )
        assert (h.evicted, h.engine.holds()) == ([], [])


def volcano(size, name="v", **spec):
    made = pod_group(name, size) | {"apiVersion": "scheduling.volcano.sh/v1beta1"}
    return made | {"spec": {"minMember": size, "queue": "default", **spec}}


def task(name, number, annotation=VOLCANO, **fields):
    return pod(
        f"{name}-{number}", cpu=4, annotations={annotation: "v", "volcano.sh/task-spec": name}, **fields
    )


class TestVolcano:
    @pytest.mark.parametrize("annotation", [VOLCANO, "scheduling.volcano.sh/group-name"])
    def test_its_pod_group_gives_the_size(self, annotation):
        h = run(*(task("w", i, annotation) for i in range(3)), nodes=2)
        assert "create the PodGroup v" in h.message("w-0")
        h.add(volcano(3))
        h.run()
        assert "2 of 3 fit" in h.message("w-0")
        assert h.engine.cluster.index(Groups).desired(h.pod("w-0")) == 3

    def test_each_task_gets_its_minimum(self):
        h = run(volcano(3, minTaskMember={"z": 1, "w": 2}), *(task("w", i) for i in range(4)), nodes=3)
        assert "lacks 1 member(s) of the task z" in h.message("w-0")
        h.add(task("z", 0))
        h.run()
        assert [each[0] for each in running(h)] == ["w", "w", "z"]

    @pytest.mark.parametrize(
        ("spec", "told"),
        [
            ({"networkTopology": {"highestTierAllowed": 1}}, "hard networkTopology"),
            ({"subGroupPolicy": [{"name": "s"}]}, "subGroupPolicy"),
            ({"minResources": {"cpu": "lots"}}, "minResources of PodGroup v cannot be read"),
            ({"networkTopology": {"mode": "soft"}, "priorityClassName": "high"}, ""),
            ({"minResources": {"requests.cpu": "4", "limits.cpu": "99", "count/pods": "1", "pods": "1"}}, ""),
        ],
    )
    def test_what_is_not_enforced_makes_the_pod_wait(self, spec, told):
        h = run(volcano(1, **spec), task("w", 0))
        assert (told in h.message("w-0"), h.node_of("w-0") is None) == (True, bool(told))

    def phases(self, h):
        return {group.name: phase for group, phase in h.plugin(Gang).phases.due()}

    def test_under_its_name_a_group_is_let_in_once_its_room_could_be_had(self):
        h = Harness(config={"profiles": [{"schedulerName": "volcano"}]})
        high = {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "high"},
            "value": 9,
        }
        h.add(
            node("n"), pod("low", cpu=3, nodeName="n"), high, volcano(1, "small", minResources={"cpu": "1"})
        )
        h.add(
            *(
                volcano(1, name, minResources={"cpu": "4"}, priorityClassName=name)
                for name in ("high", "none")
            )
        )
        assert self.phases(h) == {"small": "Inqueue", "high": "Inqueue", "none": "Pending"}

    def test_otherwise_only_groups_with_pods_of_ours_are_written(self):
        h = run(volcano(2), volcano(1, "theirs"), task("w", 0))
        assert self.phases(h) == {"v": "Inqueue"}
        h.add(task("w", 1))
        h.run()
        assert self.phases(h) == {"v": "Running"}


@pytest.mark.parametrize("version", ["v1alpha2", "v1beta1"])
@pytest.mark.parametrize(
    ("spec", "told"),
    [
        ({"schedulingPolicy": {"basic": {}}, "disruptionMode": {"single": {}}}, ""),
        ({"schedulingPolicy": {"gang": {"minCount": 2}}}, "schedulingPolicy.gang"),
        (
            {"schedulingPolicy": {"basic": {}}, "schedulingConstraints": {"topology": [{"key": "k"}]}},
            "schedulingConstraints",
        ),
        ({"schedulingPolicy": {"basic": {}}, "disruptionMode": "PodGroup"}, "disruptionMode"),
    ],
)
def test_a_native_pod_group_is_no_obstacle_only_if_it_asks_for_nothing(version, spec, told):
    h = run(pod("p", schedulingGroup={"podGroupName": "n"}))
    h.add(pod_group("n", 1) | {"apiVersion": f"scheduling.k8s.io/{version}", "spec": spec})
    h.run()
    assert (told in h.message("p"), h.node_of("p") is None) == (True, bool(told))


def test_under_kueue_the_gang_goes_once_all_gates_are_lifted_and_keeps_to_its_flavor():
    gate = [{"name": "kueue.x-k8s.io/admission"}]
    pods = gang(
        "g",
        2,
        schedulingGates=gate,
        labels={"kueue.x-k8s.io/queue-name": "q", "kueue.x-k8s.io/pod-group-name": "g"},
    )
    h = run(*(node(f"spot{i}", labels={"flavor": "spot"}) for i in range(2)), *pods)
    for each in pods:
        assert running(h) == []
        h.patch(each, spec={"schedulingGates": None, "nodeSelector": {"flavor": "spot"}})
        h.run()
    assert {h.node_of("g-0"), h.node_of("g-1")} == {"spot0", "spot1"}


def test_any_member_of_a_task_can_meet_its_minimum():
    odd = task("w", 0, nodeSelector={"pool": "none"}, priority=9)
    h = run(
        volcano(2, minTaskMember={"z": 1, "w": 1}), task("z", 0), odd, task("w", 1), task("w", 2), nodes=2
    )
    assert running(h) == ["w-1", "z-0"]


def test_a_task_that_would_fall_short_costs_the_whole_gang():
    placed = [task(name, i, nodeName=on) for name, on in (("w", "big"), ("z", "other")) for i in range(2)]
    lone = [pod(f"lone-{i}", cpu=cpu, nodeName="third") for i, cpu in enumerate((2, 2, 4))]
    nodes = [node(name, cpu=8) for name in ("big", "other", "third")]
    h = run(
        *nodes,
        volcano(2, minTaskMember={"z": 1, "w": 1}),
        *placed,
        *lone,
        pod("urgent", cpu=8, priority=9),
        nodes=0,
    )
    assert sorted(h.evicted) == ["lone-0", "lone-1", "lone-2"]


def test_an_operators_job_that_still_runs_does_not_count_for_the_next():
    h = run(*members(job("a", 3, kind="Training")))
    h.add(*members(job("b", 3, kind="Training")))
    h.run()
    assert running(h) == ["a-0", "a-1", "a-2"]


def test_nor_does_an_earlier_step_of_one_workflow():
    steps = [job("a", 3, succeeded=3), job("b", 3)]
    for each in steps:
        each["metadata"]["ownerReferences"] = [
            {"kind": "Workflow", "name": "w", "uid": "w", "controller": True}
        ]
    assert running(run(*steps, *members(steps[1]), nodes=1)) == []


def test_bare_pods_that_succeeded_count_while_they_are_kept():
    *pods, replacement = gang("g", 3, count=4)
    h = run(*pods)
    for each, status in zip(pods, (SUCCEEDED, SUCCEEDED, FAILED), strict=True):
        h.patch(each, status=status)
    h.add(replacement)
    h.run()
    assert running(h) == ["g-3"]


def spark(name, cpu=1, **fields):
    return pod(name, cpu=cpu, labels={LABEL: "a"}, **fields)


@pytest.mark.parametrize("loss", ["deleted", "cordoned", "taken"])
def test_kept_room_moves_when_its_node_is_lost(loss):
    h = run(pod_group("a", 1, cpu="5"), spark("driver"), nodes=3)
    [name] = [each.pod.node_name for each in h.engine.holds()]
    if loss == "taken":
        h.add(pod("urgent", cpu=4, priority=9, nodeSelector={"kubernetes.io/hostname": name}))
    else:
        h.delete(node(name)) if loss == "deleted" else h.patch(node(name), spec={"unschedulable": True})
    h.run()
    h.add(*(pod(f"other-{i}", cpu=1) for i in range(9)))
    h.run()
    h.add(*(spark(f"executor-{i}") for i in range(4)))
    h.run()
    assert sum(each.startswith("executor") for each in running(h)) == 4


def test_nobody_is_evicted_for_pieces_that_the_waiting_members_cannot_use():
    busy = [pod(f"{kind}-{i}", cpu=2, nodeName=f"n{i}", priority=kind) for kind in (0, 99) for i in range(4)]
    ours = [spark(f"s{i}", cpu, priority=9) for i, cpu in enumerate((1, 3, 3))]
    assert run(*busy, pod_group("a", 1, cpu="7"), *ours).evicted == []


def test_room_is_kept_for_an_hour_at_most():
    group = pod_group("a", 1, cpu="4")
    group["spec"]["scheduleTimeoutSeconds"] = 2**31 - 1
    h = run(group, spark("driver"), nodes=1)
    h.advance(3601)
    assert h.engine.holds() == []


def test_room_that_a_finished_member_had_is_not_kept_again_after_a_restart():
    done = spark("executor", 3, nodeName="n0") | {"status": SUCCEEDED}
    assert run(pod_group("a", 1, cpu="4"), spark("driver", nodeName="n0"), done).engine.holds() == []
