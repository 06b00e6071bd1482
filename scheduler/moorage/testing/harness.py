"""Drives the real engine with a fake clock and no cluster, so that a test is a few lines."""

from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from moorage.engine.commands import Bind, Cancel, Command, Confirm, Evict, Notify, Problem, Report
from moorage.engine.decision import Decision
from moorage.engine.engine import Engine
from moorage.framework.config import load_settings
from moorage.framework.plugin import Plugin
from moorage.framework.status import Status
from moorage.model.meta import Object, key_of
from moorage.model.pod import DECISION_ANNOTATION, Pod
from moorage.testing.manifests import Manifest

START = datetime(2025, 1, 1, tzinfo=UTC).timestamp()
MAX_ATTEMPTS = 100_000


class Harness:
    """The default profile with `plugins` added, or whatever `config` says.

    Bindings succeed at once, without the binding hooks. Set `auto_bind` to False to end each by hand with
    `finish_binding`. The five-minute sweep is off, so a missing hint shows as a pod that stays Pending.
    """

    def __init__(
        self,
        *plugins: type[Plugin],
        config: Path | Mapping[str, Any] | None = None,
        feature_gates: str = "",
        validate: bool = True,
        server_version: tuple[int, int] = (1, 34),
    ) -> None:
        self.now = START
        self.auto_bind = True
        self.evicted: list[str] = []  # By name. They are terminating until you delete them.
        self.problems: list[str] = []  # What the daemon would log as errors.
        settings = load_settings(config, plugins=plugins, feature_gates=feature_gates)
        self.engine = Engine(settings, self.now, sweep_after=None)
        self._validate = validate
        self._server_version = server_version
        self._started = False
        self._serial = count(1)
        self._manifests: dict[tuple[str, str], Manifest] = {}
        self._decisions: dict[str, list[Decision]] = {}
        self._events: dict[str, list[Notify]] = {}
        self._binding: dict[str, Bind] = {}

    # Changing the cluster.

    def add(self, *manifests: Manifest) -> None:
        """Create the objects. One that exists is replaced by a new one, with a new UID."""
        for manifest in manifests:
            fresh = {"uid": f"uid-{next(self._serial)}", "creationTimestamp": self._timestamp()}
            self._store(_merged({"metadata": fresh}, manifest))

    def patch(self, manifest: Manifest, **patch: Any) -> None:
        """Merge-patch the object of that kind and name, as in `patch(n1, spec={"unschedulable": True})`."""
        self._store(_merged(self._manifests[_identity(manifest)], patch))

    def delete(self, *manifests: Manifest) -> None:
        for manifest in manifests:
            identity = _identity(manifest)
            for kind in self._kinds(self._manifests.pop(identity)):
                self.engine.delete(kind, identity[1])
            self._carry_out()

    # Letting the scheduler work.

    def step(self) -> Decision | None:
        """Make one attempt, if there is one to make."""
        if not self._started:
            self._started = True
            self.engine.start(self._server_version)
        self._carry_out()
        attempted = self.engine.step()
        commands = self._carry_out()
        if self._validate:
            self.engine.cluster.validate()
        return next(each for each in commands if isinstance(each, Decision)) if attempted else None

    def run(self) -> list[str]:
        """Make attempts until none is left to make now, and return the names of the pods attempted."""
        attempted = []
        while decision := self.step():
            attempted.append(decision.pod.name)
            assert len(attempted) < MAX_ATTEMPTS, f"pods wake each other without end: {attempted[-5:]}"
        return attempted

    def advance(self, seconds: float) -> None:
        self.now += seconds
        self.engine.tick(self.now)
        self._carry_out()

    def finish_binding(self, name: str, failure: Status | None = None, plugin: str = "DefaultBinder") -> None:
        """End a binding as the API server would, or as `plugin` would with `failure`."""
        command = self._binding.pop(_key(name))
        if failure is not None:
            self.engine.bind_failed(command, plugin, failure)
            self._carry_out()
            return
        self.engine.bound(command)
        self.patch(
            self._manifests["Pod", command.pod.key],
            metadata={"annotations": {DECISION_ANNOTATION: command.pod.annotations[DECISION_ANNOTATION]}},
            spec={"nodeName": command.pod.node_name},
            status={"conditions": [{"type": "PodScheduled", "status": "True"}], "nominatedNodeName": None},
        )

    # Looking. A pod's name is `namespace/name` outside the default namespace.

    def pod(self, name: str) -> Pod:
        return self.engine.cluster.all(Pod)[_key(name)]

    def node_of(self, name: str, namespace: str = "default") -> str | None:
        return self.pod(_key(name, namespace)).node_name or None

    def message(self, name: str, namespace: str = "default") -> str:
        """What the pod's `PodScheduled` condition says."""
        condition = self.pod(_key(name, namespace)).status.condition("PodScheduled")
        return condition.message if condition else ""

    def events(self, name: str) -> list[tuple[str, str]]:
        """The reason and note of each event on the pod."""
        return [(event.reason, event.note) for event in self._events.get(_key(name), [])]

    def decision(self, name: str, namespace: str = "default") -> Decision:
        """The record of the pod's last attempt."""
        return self._decisions[_key(name, namespace)][-1]

    def place_in_queue(self, name: str) -> str | None:
        """One of active, backoff, unschedulable, gated and "in flight"; None for a pod that is not queued."""
        entry = self.engine.queue.get(_key(name))
        return entry.place.value if entry else None

    @property
    def binding(self) -> list[str]:
        """The keys of the pods whose bindings wait for `finish_binding`."""
        return list(self._binding)

    # Standing in for the daemon.

    def _store(self, manifest: Manifest) -> None:
        manifest = _merged(manifest, {"metadata": {"resourceVersion": str(next(self._serial))}})
        self._manifests[_identity(manifest)] = manifest
        for kind in self._kinds(manifest):
            self.engine.upsert(msgspec.convert(manifest, kind))
        self._carry_out()

    def _kinds(self, manifest: Manifest) -> list[type[Object]]:
        wanted = (manifest["apiVersion"], manifest["kind"])
        return [watch.kind for watch in self.engine.watches if watch.kind.kind[:2] == wanted]

    def _carry_out(self) -> list[Command]:
        commands = self.engine.commands()
        for command in commands:
            match command:
                case Bind(pod=pod):
                    self._binding[pod.key] = command
                    if self.auto_bind:
                        self.finish_binding(pod.key)
                case Cancel(pod=pod) | Confirm(pod=pod):
                    self._binding.pop(pod.key, None)
                case Evict(victim=victim):
                    self.evicted.append(victim.name)
                    self.patch(
                        self._manifests["Pod", victim.key], metadata={"deletionTimestamp": self._timestamp()}
                    )
                case Report():
                    self._report(command)
                case Notify(pod=pod):
                    self._events.setdefault(pod.key, []).append(command)
                case Decision(pod=pod):
                    self._decisions.setdefault(pod.key, []).append(command)
                case Problem(message=message):
                    self.problems.append(message)
        return commands

    def _report(self, report: Report) -> None:
        manifest = self._manifests.get(("Pod", report.pod.key))
        if manifest and manifest["metadata"]["resourceVersion"] == report.pod.metadata.resource_version:
            condition = {
                "type": "PodScheduled",
                "status": "False",
                "reason": report.reason,
                "message": report.message,
            }
            self.patch(
                manifest,
                status={
                    "conditions": [condition] * bool(report.reason),
                    "nominatedNodeName": report.nominated_node,
                },
            )

    def _timestamp(self) -> str:
        return datetime.fromtimestamp(int(self.now), UTC).isoformat()


def _key(name: str, namespace: str = "default") -> str:
    return name if "/" in name else key_of(namespace, name)


def _identity(manifest: Manifest) -> tuple[str, str]:
    metadata = manifest["metadata"]
    return manifest["kind"], key_of(metadata.get("namespace", ""), metadata["name"])


def _merged(base: Any, patch: Any) -> Any:
    """A JSON merge patch, leaving both as they are."""
    if not isinstance(patch, Mapping):
        return patch
    merged = dict(base) if isinstance(base, Mapping) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value)
    return merged
