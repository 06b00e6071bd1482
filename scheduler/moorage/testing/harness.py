"""Drives the real engine with a fake clock and no cluster, so that a test is a few lines."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from moorage.cluster.owners import Owner, Scale
from moorage.cluster.watch import Watch
from moorage.engine.commands import (
    Bind,
    CallExtenders,
    Cancel,
    Command,
    Confirm,
    Evict,
    Notify,
    Problem,
    Proceed,
    ReadScale,
    Report,
)
from moorage.engine.decision import Decision
from moorage.engine.engine import Engine
from moorage.framework.api import ApiError
from moorage.framework.config import load_settings
from moorage.framework.events import Event, event_of
from moorage.framework.plugin import Plugin
from moorage.framework.polling import poll_once
from moorage.framework.status import Status
from moorage.model.label_query import parse_selector
from moorage.model.merge_patch import merged
from moorage.model.meta import Object, key_of
from moorage.model.pod import DECISION_ANNOTATION, Pod, added_annotations
from moorage.testing.manifests import UNKNOWN_UID, Manifest
from moorage.testing.missing_hints import HintCheck

P = TypeVar("P", bound=Plugin)

START = datetime(2025, 1, 1, tzinfo=UTC).timestamp()
MAX_ATTEMPTS = 100_000


class Harness:
    """The default profile with `plugins` added, or whatever `config` says.

    Bindings succeed at once, without the binding hooks. Set `auto_bind` to False to end each by hand with
    `finish_binding`. Of the async hooks only `poll` is run, when you call it. The five-minute sweep is off.

    After every change, a parked pod that could go on raises MissingHint. By default that covers the pods
    which a plugin of yours refused; `check_hints` makes it all pods, or none.
    """

    now: float
    auto_bind: bool
    evicted: list[str]  # By name. They are terminating until you delete them.
    problems: list[str]  # What the daemon would log as errors.

    def __init__(
        self,
        *plugins: type[Plugin],
        config: Path | str | Mapping[str, Any] | None = None,
        feature_gates: str = "",
        validate: bool = True,
        server_version: tuple[int, int] = (1, 34),
        check_hints: bool | None = None,
    ) -> None:
        self.now, self.auto_bind, self.evicted, self.problems = START, True, [], []
        config = Path(config) if isinstance(config, str) else config
        settings = load_settings(config, plugins=plugins, feature_gates=feature_gates)
        self.engine = Engine(settings, self.now, sweep_after=None)
        self._validate = validate
        self.engine.sharing.false_claims = [] if validate else None
        self._server_version = server_version
        self._started = False
        self._serial = count(1)
        self._manifests: dict[tuple[str, str], Manifest] = {}
        self._decisions: dict[str, list[Decision]] = {}
        self._events: dict[str, list[Notify]] = {}
        self._extender_calls: list[CallExtenders] = []
        self._binding: dict[str, Bind] = {}
        self._hints = HintCheck(self.engine, self.decision, built_ins_too=bool(check_hints))
        self._checking = check_hints is not False

    # Changing the cluster.

    def add(self, *manifests: Manifest) -> None:
        """Create the objects. One that exists is replaced by a new one, with a new UID."""
        for manifest in manifests:
            fresh = {"uid": f"uid-{next(self._serial)}", "creationTimestamp": self._timestamp()}
            self._store(merged({"metadata": fresh}, _with_known_uids(self._with_namespace(manifest))))

    def patch(self, manifest: Manifest, **patch: Any) -> None:
        """Merge-patch the object of that kind and name, as in `patch(n1, spec={"unschedulable": True})`."""
        self._store(merged(self._stored(manifest), patch))

    def delete(self, *manifests: Manifest) -> None:
        for manifest in manifests:
            stored = self._stored(manifest)
            identity = _identity(stored)
            with self._changing(stored, "deleted"):
                for kind in self._kinds(self._manifests.pop(identity)):
                    self.engine.delete(kind, identity[1])
                self._carry_out()

    # Letting the scheduler work.

    def step(self) -> Decision | None:
        """Make one attempt, if there is one to make."""
        if not self._started:
            self._started = True
            self.engine.start(self._server_version)
        with self._unchecked():
            self._carry_out()
            decisions: list[Decision] = []
            # One that waits for an extender has decided nothing yet.
            while not decisions and self.engine.step():
                decisions = [each for each in self._carry_out() if isinstance(each, Decision)]
        if self._validate:
            self.engine.cluster.validate()
        if claims := self.engine.sharing.false_claims:
            raise AssertionError(
                f"{claims.pop()} is cached, but its answers have changed with something that it does not declare. "
                "Use cached_by_load if it reads the node's load, give a fuller likeness, or take the claim away."
            )
        if not decisions:
            if self._checking:
                self._hints.when_quiet()
            return None
        decision = decisions[0]
        key = decision.pod.key
        happening = f"pod {key} was placed on {decision.node}" if decision.node else f"pod {key} was refused"
        self._check(happening, _events(None, self._seen(Pod, key)))
        return decision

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
        with self._unchecked():
            self._carry_out()
        self._check(f"{seconds:g} s passed", [])

    def poll(self, *kinds: type[Plugin]) -> None:
        """Call `poll` once, of these plugins or else of all that have it. Its `api` reads what you have added."""
        asyncio.run(self.poll_async(*kinds))

    async def poll_async(self, *kinds: type[Plugin]) -> None:
        """As `poll`, in an async test."""
        plugins = [each for each in self.engine.polls.plugins if isinstance(each, kinds or Plugin)]
        if not plugins:
            raise LookupError("no such plugin is enabled and has `poll`")
        for plugin in plugins:
            polled = await poll_once(plugin, self._get)
            self.engine.polls.ended(plugin, polled)
            self.problems += filter(None, [polled.error])
        with self._unchecked():
            self._carry_out()
        self._check("a poll", [])

    def finish_binding(self, name: str, failure: Status | None = None, plugin: str = "DefaultBinder") -> None:
        """End a binding as the API server would, or as `plugin` would with `failure`.

        If a member of a gang waits in `permit` or has work for `pre_bind`, none is bound until all are finished.
        """
        command = self._binding.pop(_key(name))
        if failure is not None:
            with self._changing(self._manifests["Pod", command.pod.key], "not bound"):
                self.engine.bind_failed(command, plugin, failure)
                self._carry_out()
            return
        if self.engine.prepared(command):
            self._send(command)

    def _send(self, command: Bind) -> None:
        if not self.engine.may_send(command):
            with self._changing(self._manifests["Pod", command.pod.key], "not bound"):
                self._carry_out()
            return
        self.engine.bound(command)
        self.patch(
            self._manifests["Pod", command.pod.key],
            metadata={
                "annotations": {
                    **added_annotations(command.pod),
                    DECISION_ANNOTATION: command.pod.annotations[DECISION_ANNOTATION],
                }
            },
            spec={"nodeName": command.pod.node_name},
            status={"conditions": [{"type": "PodScheduled", "status": "True"}], "nominatedNodeName": None},
        )

    def review_binding(self, name: str, node_name: str, *, dry_run: bool = False) -> str | None:
        """Another scheduler asks to bind its pod. Gives the webhook's refusal, or None if it admits the binding."""
        key = _key(name)
        with self._changing({"apiVersion": "v1", "kind": "Pod", "metadata": _metadata(key)}, "reviewed"):
            refusal = self.engine.review_binding(key, node_name, dry_run=dry_run)
            self._carry_out()
        return refusal

    # Looking. A pod's name is `namespace/name` outside the default namespace.

    def pod(self, name: str) -> Pod:
        return self.engine.cluster.all(Pod)[_key(name)]

    def plugin(self, kind: type[P], profile: str = "") -> P:
        """The running instance, by default the first profile's. Give it what its background task would."""
        chosen = self.engine.profiles[profile or next(iter(self.engine.profiles))]
        for plugin in chosen.plugins:
            if isinstance(plugin, kind):
                return plugin
        raise LookupError(f"{kind.name} is not enabled in the profile {chosen.name}")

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
        manifest = merged(manifest, {"metadata": {"resourceVersion": str(next(self._serial))}})
        with self._changing(manifest, "changed" if _identity(manifest) in self._manifests else "added"):
            self._manifests[_identity(manifest)] = manifest
            for kind in self._kinds(manifest):
                new = msgspec.convert(manifest, kind)
                if any(watch.kind is kind and _covers(watch, new) for watch in self.engine.watches):
                    self.engine.upsert(new)
                else:
                    self.engine.delete(kind, new.key)
            self._carry_out()

    async def _get(self, kind: type[Object], key: str) -> Object:
        if (manifest := self._manifests.get((kind.kind.name, key))) is None and key.startswith("default/"):
            manifest = self._manifests.get((kind.kind.name, key.removeprefix("default/")))
        if manifest is None:
            raise ApiError(404, f"there is no {kind.kind.name} {key}")
        return msgspec.convert(manifest, kind)

    def _scale(self, owner: Owner) -> Scale:
        """From the field that the kind's CustomResourceDefinition names, if you added that, or `spec.replicas`."""
        keys = (key_of(owner.namespace, owner.name), owner.name)
        value: Any = next(filter(None, (self._manifests.get((owner.kind, key)) for key in keys)), None)
        path = ".spec.replicas"
        for (kind, _), definition in self._manifests.items():
            if kind == "CustomResourceDefinition" and definition["spec"]["names"]["kind"] == owner.kind:
                scale = definition["spec"]["versions"][0].get("subresources", {}).get("scale", {})
                path = scale.get("specReplicasPath", ".none")
        for field in path.split(".")[1:]:
            value = value.get(field) if isinstance(value, dict) else None
        return Scale(value) if isinstance(value, int) else Scale(trouble="does not exist")

    def _stored(self, manifest: Manifest) -> Manifest:
        kind, key = _identity(self._with_namespace(manifest))
        if (kind, key) not in self._manifests:
            raise LookupError(f"there is no {kind} {key}; add it first")
        return self._manifests[kind, key]

    def _with_namespace(self, manifest: Manifest) -> Manifest:
        """As with kubectl, an object that needs a namespace and names none is in `default`."""
        if manifest["metadata"].get("namespace") or not any(
            each.kind.namespaced for each in self._kinds(manifest)
        ):
            return manifest
        return {**manifest, "metadata": {**manifest["metadata"], "namespace": "default"}}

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
                case Proceed(bind=bind):
                    self._send(bind)
                case Cancel(pod=pod) | Confirm(pod=pod):
                    self._binding.pop(pod.key, None)
                case Evict(victim=victim):
                    self.evicted.append(victim.name)
                    self.patch(
                        self._manifests["Pod", victim.key], metadata={"deletionTimestamp": self._timestamp()}
                    )
                case CallExtenders():
                    self._extender_calls.append(command)
                case Report():
                    self._report(command)
                case Notify(pod=pod):
                    self._events.setdefault(pod.key, []).append(command)
                case Decision(pod=pod):
                    self._decisions.setdefault(pod.key, []).append(command)
                case ReadScale(owner=owner):
                    self.engine.scales.read(owner, self._scale(owner))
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

    # Looking for missing hints.

    @contextmanager
    def _changing(self, manifest: Manifest, verb: str) -> Iterator[None]:
        name, key = _identity(manifest)
        before = {kind: self._seen(kind, key) for kind in self._kinds(manifest)}
        with self._unchecked():
            yield
        events = [event for kind, old in before.items() for event in _events(old, self._seen(kind, key))]
        self._check(f"{name} {key} was {verb}", events)

    @contextmanager
    def _unchecked(self) -> Iterator[None]:
        """The writes that follow from a change are part of it."""
        checking, self._checking = self._checking, False
        try:
            yield
        finally:
            self._checking = checking

    def _check(self, happening: str, events: list[Event]) -> None:
        if self._checking:
            self._hints.after(happening, events)

    def _seen(self, kind: type[Object], key: str) -> Object | None:
        """As events see it: a pod is there while it takes up room."""
        return self.engine.cluster.pods.get(key) if kind is Pod else self.engine.cluster.get(kind, key)


def _with_known_uids(manifest: Manifest) -> Manifest:
    """A reference with no UID stands for whichever object has that name."""
    owners = manifest["metadata"].get("ownerReferences")
    known = [{**each, "uid": ""} if each.get("uid") == UNKNOWN_UID else each for each in owners or ()]
    return merged(manifest, {"metadata": {"ownerReferences": known}}) if known else manifest


def _events(old: Object | None, new: Object | None) -> list[Event]:
    return [] if old is new else [event_of(old, new)]


def _key(name: str, namespace: str = "default") -> str:
    return name if "/" in name else key_of(namespace, name)


def _metadata(key: str) -> Manifest:
    namespace, _, name = key.partition("/")
    return {"namespace": namespace, "name": name}


def _covers(watch: Watch[Any], obj: Object) -> bool:
    return watch.namespace in ("", obj.namespace) and parse_selector(watch.label_selector).matches(obj.labels)


def _identity(manifest: Manifest) -> tuple[str, str]:
    metadata = manifest["metadata"]
    return manifest["kind"], key_of(metadata.get("namespace", ""), metadata["name"])
