"""Stands in for the daemon and for the objects' store, so that a test decides when each thing happens.

Unlike the harness, it runs the plugins' async hooks, so that what they give out ends up in manifests. It can
also restart the engine.
"""

import asyncio
from datetime import UTC, datetime
from itertools import count

import msgspec

from moorage import ApiError, Status
from moorage.engine.commands import Bind, CallExtenders, Cancel, Confirm, Evict, Problem, Proceed, Report
from moorage.engine.engine import Engine
from moorage.engine.extenders.results import ExtenderResult
from moorage.framework.config import load_settings
from moorage.model.merge_patch import merged
from moorage.testing.harness import START
from tests.plugins.volumes.support import BOUND
from tests.stateful.rules import View, extender_refuses, name_of

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"


class Driver:
    """Objects are known by kind and name. `observer` sees each batch of commands before it is carried out."""

    def __init__(self, config, observer):
        self.now = START
        self.objects = {}
        self.binding = {}  # The Bind commands that have not ended, by the pod's name.
        self.held_back = {}  # Those that have passed `pre_bind`, and wait for the rest of their gang.
        self.calls = []  # The extender's open calls.
        self._settings = load_settings(config)
        self._observer = observer
        self._serial = count(1)
        self._loop = asyncio.new_event_loop()
        self._loop.time = lambda: self.now - START
        self._start()

    def view(self):
        binding = {name: each.pod.node_name for name, each in (self.binding | self.held_back).items()}
        return View(self.objects, binding, [call.pod.name for call in self.calls])

    def all(self, kind):
        return self.objects.setdefault(kind, {})

    # The store.

    def add(self, *manifests):
        for each in manifests:
            if name_of(each) in self.all(each["kind"]):
                self.delete(each["kind"], name_of(each))
            fresh = {"uid": f"uid-{next(self._serial)}", "creationTimestamp": self._timestamp()}
            self._store(merged({"metadata": fresh}, each))

    def patch(self, kind, name, **patch):
        self._store(merged(self.objects[kind][name], patch))

    def delete(self, kind, name):
        manifest = self.objects[kind].pop(name)
        for each in self._types(manifest):
            self.engine.delete(each, msgspec.convert(manifest, each).key)
        self._carry_out()

    def terminate(self, name):
        """The server deletes a pod that has no node at once."""
        if self.objects["Pod"][name]["spec"].get("nodeName"):
            self.patch("Pod", name, metadata={"deletionTimestamp": self._timestamp()})
        else:
            self.remove_pod(name)

    def remove_pod(self, name):
        """Its own claims go with it, and their volumes are wiped and offered again."""
        self.delete("Pod", name)
        if name in self.all("ResourceClaim"):
            self.delete("ResourceClaim", name)
        if claim := self.all(CLAIM).get(name):
            self.delete(CLAIM, name)
            if volume := self.all(VOLUME).get(claim["spec"].get("volumeName")):
                self.patch(VOLUME, name_of(volume), spec={"claimRef": None}, status={"phase": "Available"})

    def _store(self, manifest):
        manifest = merged(manifest, {"metadata": {"resourceVersion": str(next(self._serial))}})
        self.all(manifest["kind"])[name_of(manifest)] = manifest
        self._upsert(manifest)
        self._carry_out()

    def _upsert(self, manifest):
        for each in self._types(manifest):
            self.engine.upsert(msgspec.convert(manifest, each))

    def _types(self, manifest):
        wanted = (manifest["apiVersion"], manifest["kind"])
        return [watch.kind for watch in self.engine.watches if watch.kind.kind[:2] == wanted]

    def _timestamp(self):
        return datetime.fromtimestamp(int(self.now), UTC).isoformat()

    # The daemon.

    def step(self):
        worked = self.engine.step()
        self._carry_out()
        self._run_tasks()
        return worked

    def advance(self, seconds):
        self.now += seconds
        self.engine.tick(self.now)
        self._carry_out()
        self._run_tasks()

    def finish_binding(self, name, fails=""):
        """It fails "before" the `pre_bind` hooks have written anything, "after" them, or not at all."""
        command = self.binding[name]
        refusal = None if fails == "before" else self._pre_bind(command)
        del self.binding[name]
        if not (refusal or fails or self.engine.prepared(command)):
            self.held_back[name] = command
            return Status.error("it waits for its gang")
        return self._send(command, refusal, fails)

    def _send(self, command, refusal=None, fails=""):
        name = command.pod.name
        self.held_back.pop(name, None)
        if not (refusal or fails or self.engine.may_send(command)):
            self._carry_out()
            return Status.error("it lost its room")
        if refusal or fails:
            self.engine.bind_failed(command, "DefaultBinder", refusal or Status.error("denied"))
            self._carry_out()
        else:
            self.engine.bound(command)
            status = {"conditions": [{"type": "PodScheduled", "status": "True"}], "nominatedNodeName": None}
            self.patch("Pod", name, spec={"nodeName": command.pod.node_name}, status=status)
        return refusal

    def bind_for_another(self, name, site):
        """As the API server does for another scheduler. Answers whether the webhook admitted it."""
        admitted = self.engine.review_binding(f"default/{name}", site) is None
        self._carry_out()
        if admitted:
            self.patch("Pod", name, spec={"nodeName": site})
        return admitted

    def answer_extender(self, on_answer):
        call, result = self.calls.pop(0), ExtenderResult()
        nodes = self.all("Node")
        for node in call.nodes:
            if node.name not in nodes or extender_refuses(nodes[node.name]):
                result.refused[node.name] = Status.unschedulable("the accelerator is faulty")
        for plan in call.plans:
            if plan.node_name in nodes and not extender_refuses(nodes[plan.node_name]):
                result.victims[plan.node_name] = [victim.uid for victim in plan.victims]
        on_answer(call.pod.name, set(result.refused))
        self.engine.extenders_answered(call, result)
        self._carry_out()

    def restart(self):
        """A new engine gets the stored objects. Open bindings and calls are lost."""
        for _ in range(2):  # A `preferred` member's record is written a moment after its binding.
            self.advance(0.05)
        self._stop_tasks()
        self.binding.clear()
        self.held_back.clear()
        self.calls.clear()
        self._start()

    def close(self):
        self._stop_tasks()
        self._loop.close()

    def _start(self):
        self.engine = Engine(self._settings, self.now, sweep_after=None)
        for of_kind in self.objects.values():
            for manifest in of_kind.values():
                self._upsert(manifest)
        self.engine.start()
        [profile] = self.engine.profiles.values()
        self._tasks = [self._loop.create_task(plugin.run(Api(self))) for plugin in profile.plugins]
        self._carry_out()
        self._run_tasks()

    def _carry_out(self):
        commands = self.engine.commands()
        self._observer(commands)
        for command in commands:
            match command:
                case Bind(pod=pod):
                    self.binding[pod.name] = command
                case Cancel(pod=pod) | Confirm(pod=pod):
                    self.binding.pop(pod.name, None)
                    self.held_back.pop(pod.name, None)
                case CallExtenders():
                    self.calls.append(command)
                case Problem(message=message):
                    raise AssertionError(message)
        for command in commands:  # These change the store, and so lead to further commands.
            match command:
                case Evict(victim=victim):
                    self.terminate(victim.name)
                case Proceed(bind=bind):
                    self._send(bind)
                case Report():
                    self._report(command)

    def _report(self, report):
        stored = self.all("Pod").get(report.pod.name)
        if stored and stored["metadata"]["resourceVersion"] == report.pod.metadata.resource_version:
            status = {"nominatedNodeName": report.nominated_node or None}
            if report.reason:
                told = {"reason": report.reason, "message": report.message}
                status["conditions"] = [{"type": "PodScheduled", "status": "False", **told}]
            self.patch("Pod", report.pod.name, status=status)

    def _pre_bind(self, command):
        for plugin in command.profile.pre_bind:
            task = self._loop.create_task(plugin.pre_bind(command.pod, command.node, Api(self)))
            self._run_tasks()
            for _ in range(3):  # Records are written a moment after the change.
                if not task.done():
                    self.advance(0.03)
            assert task.done(), f"{plugin.name} waits in pre_bind for {command.pod.name}"
            if task.result():
                return task.result()
        return None

    def _run_tasks(self):
        """Until each waits for an event or for the fake clock."""
        while True:
            self._loop.stop()
            self._loop.run_forever()  # One turn, since it is already stopped.
            if not self._loop._ready:
                break
        for task in self._tasks:
            if task.done():
                task.result()
        self._carry_out()

    def _stop_tasks(self):
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        if tasks:
            self._loop.run_until_complete(asyncio.wait(tasks))


class Api:
    """The store as async hooks see it, with a volume controller that answers at once."""

    def __init__(self, driver):
        self._driver = driver

    async def get(self, kind, key):
        return msgspec.convert(self._stored(kind, key), kind)

    async def create(self, kind, manifest):
        self._driver.add(manifest)
        return await self.get(kind, name_of(manifest))

    async def patch(self, kind, key, patch, subresource=""):
        stored = self._stored(kind, key)
        claimant = patch.get("spec", {}).get("claimRef")
        if claimant and (former := stored["spec"].get("claimRef")):
            assert former["name"] == claimant["name"], f"volume {key} was given twice"
        version = stored["metadata"]["resourceVersion"]
        if patch.get("metadata", {}).get("resourceVersion", version) != version:
            raise ApiError(409, "the object has been modified")
        self._driver.patch(stored["kind"], name_of(stored), **msgspec.json.decode(msgspec.json.encode(patch)))
        if claimant:
            self._driver.patch(VOLUME, key, status={"phase": "Bound"})
            self._driver.patch(
                CLAIM, claimant["name"], metadata={"annotations": BOUND}, spec={"volumeName": key}
            )
        return await self.get(kind, key)

    async def delete(self, kind, key, uid=""):
        self._driver.delete(kind.kind.name, name_of(self._stored(kind, key)))

    def _stored(self, kind, key):
        if stored := self._driver.all(kind.kind.name).get(key.rpartition("/")[2]):
            return stored
        raise ApiError(404, f"{key} not found")
