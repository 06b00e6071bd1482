"""Anything may happen in any order, and still no pod is lost, doubled or stranded and no node overfilled."""

from itertools import combinations

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from moorage import Node, Pod, Status
from moorage.testing import Harness, container, node, pod
from tests.plugins.devices.support import GPU, claim, device, gpus
from tests.plugins.volumes.support import bound, mounts
from tests.stateful import reference

NODES = st.sampled_from(["n0", "n1", "n2"])
PODS = st.sampled_from([f"p{i}" for i in range(7)])
TAINT = {"key": "dedicated", "effect": "NoSchedule"}
APPS = st.sampled_from("xy")
TERM = {"topologyKey": reference.ZONE, "labelSelector": {"matchLabels": {"app": "x"}}}
REQUIRED = {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}
QUIRKS = {
    "plain": {},
    "selective": {"nodeSelector": {reference.ZONE: "a"}},
    "tolerant": {"tolerations": [{"operator": "Exists", "key": "dedicated"}]},
    "listening": {"containers": [container(cpu=1, ports=[{"containerPort": 80, "hostPort": 80}])]},
    "gated": {"schedulingGates": [{"name": "gate"}]},
    "bound": {"nodeName": "n0"},
    "polite": {"preemptionPolicy": "Never"},
    "clinging": {"affinity": {"podAffinity": REQUIRED}},
    "shunning": {"affinity": {"podAntiAffinity": REQUIRED}},
    "spreading": {"topologySpreadConstraints": [TERM | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]},
    "exclusive": {"volumes": mounts("solo")},
    "tied": {"volumes": mounts("on-n1")},
    "ganged": {"annotations": {"moorage.dev/gang": "g", "moorage.dev/gang-size": "2"}},
    "accelerated": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu-on-n2"}]},
    "capped": {
        "labels": {"moorage.dev/group": "g"},
        "annotations": {"moorage.dev/max-per": f"{reference.ZONE}=1"},
    },
}


def is_ganged(pod):
    return "moorage.dev/gang" in pod.annotations


class Scheduling(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.h = Harness()
        self.h.auto_bind = False
        self.cluster = self.h.engine.cluster
        self.h.add(*bound("solo", modes=["ReadWriteOncePod"]), *bound("on-n1", on="n1"))
        self.h.add(GPU, gpus("n2", device()), claim("gpu-on-n2"))

    def fits(self, pod, node, without=(), held=False):
        """With `held`, it must also leave the room that is held for others."""
        nodes = self.cluster.all(Node)
        pods = [each for each in self.cluster.pods.values() if each.name not in without]
        holds = [hold.pod for hold in self.h.engine.holds() if hold.pod.key not in self.cluster.pods]
        coming = [each for each in holds if held and each.priority >= pod.priority and each.key != pod.key]
        # Holds on other nodes count in some attempts, so a pod that waits may be excused by those as well.
        states = [[], coming, [each for each in coming if each.node_name == node.name]]
        return all(reference.fits(pod, node, nodes, pods + more) for more in states)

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
        name=PODS,
        cpu=st.integers(0, 3),
        priority=st.integers(0, 2),
        app=APPS,
        quirk=st.sampled_from(list(QUIRKS)),
    )
    def put_pod(self, name, cpu, priority, app, quirk):
        self.h.add(pod(name, **{"cpu": cpu, "priority": priority, "labels": {"app": app}, **QUIRKS[quirk]}))

    @rule(name=PODS, what=st.sampled_from(["delete", "finish", "relabel", "ungate"]))
    def change_pod(self, name, what):
        if not self.cluster.get(Pod, f"default/{name}"):
            return
        if what == "delete":
            self.h.delete(pod(name))
        elif what == "finish":
            self.h.patch(pod(name), status={"phase": "Succeeded"})
        elif what == "relabel":
            if f"default/{name}" not in self.h.binding:  # An assumed pod counts as it was until it is bound.
                self.h.patch(pod(name), metadata={"labels": {"app": "z"}})
        else:
            self.h.patch(pod(name), spec={"schedulingGates": None})

    @rule(attempts=st.integers(1, 5))
    def attempt(self, attempts):
        for _ in range(attempts):
            taken = dict(self.cluster.pods)
            self.h.evicted.clear()
            decision = self.h.step()
            if decision and is_ganged(decision.pod):
                self.check_gang(decision, taken)
            elif self.h.evicted:
                self.check_eviction(decision.pod, taken)
            elif decision and decision.node:
                assert decision.pod.key not in taken
                assert self.fits(decision.pod, self.cluster.get(Node, decision.node))

    def check_gang(self, decision, taken):
        """Each member fits beside those before it, and the first never goes alone."""
        added = [each for key, each in self.cluster.pods.items() if key not in taken]
        assert bool(added) == bool(decision.node)
        for index, each in enumerate(added):
            later = [other.name for other in added[index + 1 :]]
            assert self.fits(each, self.cluster.get(Node, each.node_name), without=later)
        assert len(added) != 1 or any(is_ganged(each) and not each.terminating for each in taken.values())

    def check_eviction(self, pod, taken):
        victims = [taken[f"default/{name}"] for name in self.h.evicted]
        [site] = {each.node_name for each in victims}
        assert all(each.priority < pod.priority for each in victims)
        leaving = [each.name for each in taken.values() if each.terminating and each.node_name == site]
        assert self.fits(pod, self.cluster.get(Node, site), without=self.h.evicted + leaving)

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
            key
            for key, each in self.cluster.all(Pod).items()
            if not (each.node_name or each.finished or each.terminating)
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
            elif entry.place.value == "unschedulable" and is_ganged(entry.item):
                self.check_parked_member(entry.item)
            elif entry.place.value == "unschedulable":
                assert not any(self.fits(entry.item, each, held=True) for each in self.cluster.nodes)

    def check_parked_member(self, pod):
        """Beside a running member it could go alone, and otherwise with a second on a node of its own."""
        parked = [
            each.item
            for each in self.h.engine.queue
            if is_ganged(each.item) and each.place.value == "unschedulable"
        ]
        if len(parked) < sum(is_ganged(each.item) for each in self.h.engine.queue):
            return  # One that is awake will take the others along.
        places = [
            {each.name for each in self.cluster.nodes if self.fits(member, each, held=True)}
            for member in parked
        ]
        if any(is_ganged(each) and not each.terminating for each in self.cluster.pods.values()):
            assert not any(places)
        else:
            assert not any(len(one & other) > 1 for one, other in combinations(places, 2))

    @invariant()
    def the_state_is_sound(self):
        self.cluster.validate()
        assert self.h.problems == []


TestScheduling = Scheduling.TestCase
TestScheduling.settings = settings(max_examples=100, stateful_step_count=60, derandomize=True, deadline=None)
