"""Jobs that start, end, and start over when evicted, around a scheduler that can be restarted."""

import math
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from moorage.testing import Harness, node
from moorage_plugins.dynamic_resources.ledger import Ledger
from moorage_plugins.reservations import Reservations
from moorage_plugins.team_quotas import TeamQuotas
from tests.plugins.devices import support as dra
from tests.plugins.sharing.test_team_quotas import GPU, job

DEVICES = "gpu.deviceclass.resource.k8s.io/devices"
TICK = 20


@dataclass(eq=False)
class Job:
    team: str
    name: str
    gpus: int
    pods: int
    seconds: float
    spec: dict
    tries: int = 0
    started: float | None = None
    manifests: list = field(default_factory=list)


class World:
    """With `devices`, GPUs are asked for through claims. One victim leaves in each tick."""

    def __init__(self, *quotas, nodes=3, size=4, devices=False, reserve_after=600):
        arguments = [{"name": Reservations.name, "args": {"reserveAfterSeconds": reserve_after}}]
        self._config, self._devices = {"profiles": [{"pluginConfig": arguments}]}, devices
        self.jobs, self.evicted, self._leaving, self._count = [], [], [], 0
        self.h = self._harness()
        for name in (f"n{i}" for i in range(nodes)):
            self.h.add(node(name, resources={} if devices else {GPU: size}))
            self.h.add(*[dra.GPU, dra.gpus(name, *[dra.device()] * size)] * devices)
        for each in quotas:
            amounts = {key: each["spec"][key] for key in ("guaranteed", "limit") if key in each["spec"]}
            renamed = {key: {DEVICES: value[GPU]} for key, value in amounts.items() if devices}
            self.h.add(each | {"spec": each["spec"] | renamed})

    def submit(self, team, gpus=1, pods=1, seconds=math.inf, **spec):
        self._count += 1
        self.jobs.append(made := Job(team, f"{team}{self._count}", gpus, pods, seconds, spec))
        self._create(made)
        return made

    def tick(self):
        self.h.advance(TICK)
        for each in [each for each in self.running() if each.started + each.seconds <= self.h.now]:
            self.jobs.remove(each)
            self.h.delete(*each.manifests)
        if self._leaving:
            self.h.delete(*self._leaving.pop(0))
        self.h.run()
        self._write_allocations()
        self._follow()
        assert self.h.problems == []

    def settle(self):
        quiet = 0
        for _ in range(100):
            self.tick()
            if (quiet := 0 if self._leaving else quiet + 1) == 3:
                return
        raise AssertionError(f"evictions go on without end: {self.evicted[-6:]}")

    def restart(self):
        old, self.h = self.h, self._harness()
        self.h.advance(old.now - self.h.now)
        self.h.add(*old._manifests.values())

    def running(self):
        return [each for each in self.jobs if each.started is not None]

    def waiting(self, team):
        return [each for each in self.jobs if each.started is None and each.team == team]

    def use(self):
        """By the pods that have a node, leaving or not."""
        used = Counter()
        for each in self.h.engine.cluster.pods.values():
            used[each.namespace] += int(each.labels["gpus"])
        return used

    def _write_allocations(self):
        """As `pre_bind` does, which the harness leaves out."""
        for key, promise in list(self.h.engine.cluster.index(Ledger).promises.items()):
            user = self.h.pod(key)
            status = {
                "allocation": msgspec.to_builtins(promise.allocation),
                "reservedFor": [{"resource": "pods", "name": user.name, "uid": user.uid}],
            }
            self.h.patch(self.h._manifests["ResourceClaim", key], status=status)

    def _harness(self):
        return Harness(TeamQuotas, Reservations, config=self._config, validate=False, check_hints=False)

    def _create(self, made):
        made.tries, made.started = made.tries + 1, None
        labels = {"gpus": str(made.gpus)}
        pods = job(made.team, f"{made.name}-{made.tries}", made.gpus, made.pods, labels=labels, **made.spec)
        made.manifests = [each for one in pods for each in self._with_claim(one, made.gpus)]
        self.h.add(*reversed(made.manifests))

    def _with_claim(self, pod, gpus):
        if not self._devices:
            return [pod]
        name = pod["metadata"]["name"]
        pod["spec"]["containers"][0].pop("resources")
        pod["spec"]["resourceClaims"] = [{"name": "gpus", "resourceClaimName": name}]
        claim = dra.claim(name, dra.ask(gpus))
        claim["metadata"]["namespace"] = pod["metadata"]["namespace"]
        return [pod, claim]

    def _follow(self):
        for each in self.jobs:
            manifests = [one for one in each.manifests if one["kind"] == "Pod"]
            pods = [self.h.pod(f"{each.team}/{one['metadata']['name']}") for one in manifests]
            if any(pod.terminating for pod in pods):
                self._start_over(each)
            elif each.started is None and any(pod.node_name for pod in pods):
                assert all(pod.node_name for pod in pods), f"only a part of {each.name} is bound"
                each.started = self.h.now
                for one in manifests:
                    self.h.patch(
                        one, status={"startTime": datetime.fromtimestamp(self.h.now, UTC).isoformat()}
                    )

    def _start_over(self, victim):
        self.evicted.append(victim.name)
        self._leaving.append(victim.manifests)
        self._create(victim)
