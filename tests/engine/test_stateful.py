"""Anything may happen in any order, and still no pod is lost, doubled or stranded and no node overfilled."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from moorage import Node, Pod, Status
from moorage.testing import Harness, container, node, pod

NODES = st.sampled_from(["n0", "n1", "n2"])
PODS = st.sampled_from([f"p{i}" for i in range(7)])
TAINT = {"key": "dedicated", "effect": "NoSchedule"}
PORT = [{"containerPort": 80, "hostPort": 80}]


class Scheduling(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.h = Harness()
        self.h.auto_bind = False
        self.cluster = self.h.engine.cluster

    def fits(self, pod, node):
        """The rules again, as plainly as they can be put."""
        others = [
            each for each in self.cluster.pods.values() if each.node_name == node.name and each.key != pod.key
        ]
        used = sum(each.requests.get("cpu", 0) for each in others)
        return (
            not node.spec.unschedulable
            and (not node.spec.taints or pod.spec.tolerations)
            and pod.spec.node_selector.items() <= node.labels.items()
            and len(others) < node.allocatable["pods"]
            and ("cpu" not in pod.requests or used + pod.requests["cpu"] <= node.allocatable["cpu"])
            and not (pod.spec.containers[0].ports and any(each.spec.containers[0].ports for each in others))
        )

    @rule(
        name=NODES,
        cpu=st.integers(1, 4),
        pods=st.integers(1, 3),
        zone=st.sampled_from("ab"),
        fault=st.integers(0, 4),
    )
    def put_node(self, name, cpu, pods, zone, fault):
        manifest = node(
            name, cpu=cpu, pods=pods, zone=zone, unschedulable=fault == 3, taints=[TAINT] * (fault == 4)
        )
        if self.cluster.get(Node, name):
            self.h.patch(manifest, **manifest)
        else:
            self.h.add(manifest)

    @rule(name=NODES)
    def delete_node(self, name):
        if self.cluster.get(Node, name):
            self.h.delete(node(name))

    @rule(
        name=PODS, cpu=st.integers(0, 3), priority=st.integers(0, 1), quirk=st.integers(0, 6), bound_to=NODES
    )
    def put_pod(self, name, cpu, priority, quirk, bound_to):
        quirks = {
            2: {"nodeSelector": {"topology.kubernetes.io/zone": "a"}},
            3: {"tolerations": [{"operator": "Exists", "key": "dedicated"}]},
            4: {"containers": [container(cpu=cpu, ports=PORT)]},
            5: {"schedulingGates": [{"name": "gate"}]},
            6: {"nodeName": bound_to},
        }
        self.h.add(pod(name, cpu=cpu, priority=priority, **quirks.get(quirk, {})))

    @rule(name=PODS, what=st.sampled_from(["delete", "finish", "ungate"]))
    def change_pod(self, name, what):
        if not self.cluster.get(Pod, f"default/{name}"):
            return
        if what == "delete":
            self.h.delete(pod(name))
        elif what == "finish":
            self.h.patch(pod(name), status={"phase": "Succeeded"})
        else:
            self.h.patch(pod(name), spec={"schedulingGates": None})

    @rule(attempts=st.integers(1, 5))
    def attempt(self, attempts):
        for _ in range(attempts):
            taken = set(self.cluster.pods)
            decision = self.h.step()
            if decision and decision.node:
                assert decision.pod.key not in taken
                assert self.fits(decision.pod, self.cluster.get(Node, decision.node))

    @precondition(lambda self: self.h.binding)
    @rule(which=st.integers(0, 6), failure=st.sampled_from([None, None, Status.error("denied")]))
    def finish_binding(self, which, failure):
        self.h.finish_binding(self.h.binding[which % len(self.h.binding)], failure)

    @rule(seconds=st.sampled_from([0.5, 11]))
    def wait(self, seconds):
        self.h.advance(seconds)

    @invariant()
    def every_waiting_pod_is_queued_once(self):
        queue = self.h.engine.queue
        waiting = [
            key for key, each in self.cluster.all(Pod).items() if not each.node_name and not each.finished
        ]
        assert sorted(entry.key for entry in queue) == sorted(waiting)
        assert sum(queue.counts().values()) + len(self.h.binding) == len(waiting)
        assumed = {key for key in self.cluster.pods if not self.cluster.get(Pod, key).node_name}
        assert assumed == set(self.h.binding)

    @invariant()
    def no_parked_pod_could_fit(self):
        for entry in self.h.engine.queue:
            if entry.place.value == "gated":
                assert entry.item.spec.scheduling_gates
            elif entry.place.value == "unschedulable":
                assert not any(self.fits(entry.item, each) for each in self.cluster.nodes)

    @invariant()
    def the_state_is_sound(self):
        self.cluster.validate()
        assert self.h.problems == []


TestScheduling = Scheduling.TestCase
TestScheduling.settings = settings(max_examples=60, stateful_step_count=60, derandomize=True, deadline=None)
