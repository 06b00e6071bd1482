"""A stand-in for every node's kubelet. It runs nothing: it reports bound pods Ready, and lets them go."""

import threading
from contextlib import suppress
from datetime import UTC, datetime
from typing import Self

import msgspec
import urllib3

from moorage.testing.client import Client
from moorage.testing.errors import ApiError
from moorage.testing.manifests import Manifest

# A watch from version 0 begins with the pods that exist, so a new watch is all the recovery needed.
_BOUND_PODS = "/api/v1/pods?watch=1&resourceVersion=0&fieldSelector=spec.nodeName!%3D"
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")


class Kubelet:
    """Runs in a thread from its creation until `stop`, and outlasts restarts of the API server."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._stopping = threading.Event()
        self._watch: urllib3.BaseHTTPResponse | None = None
        self._thread = threading.Thread(target=self._run, name="kubelet", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._stopping.set()
        while self._thread.is_alive():
            if self._watch:
                with suppress(OSError, RuntimeError, ValueError):  # That watch has ended already.
                    self._watch.shutdown()
            self._thread.join(0.05)

    def _run(self) -> None:
        while not self._stopping.is_set():
            with suppress(urllib3.exceptions.HTTPError, msgspec.DecodeError, ApiError):
                self._follow_pods()
            self._stopping.wait(0.1)

    def _follow_pods(self) -> None:
        with self._client.stream(_BOUND_PODS) as self._watch:
            for line in self._watch:
                if self._stopping.is_set():
                    return
                event = msgspec.json.decode(line)
                if event.get("type") in ("ADDED", "MODIFIED"):
                    self._tend(event["object"])

    def _tend(self, pod: Manifest) -> None:
        meta = pod["metadata"]
        path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}"
        try:
            if meta.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
                self._client.request("DELETE", path, options)
            elif pod["status"].get("phase") == "Pending":
                patch = {"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": _running()}
                strategic = "application/strategic-merge-patch+json"
                self._client.request("PATCH", f"{path}/status", patch, content_type=strategic)
        except ApiError as error:
            if error.status not in (404, 409):  # Otherwise the pod has changed, and that event will follow.
                raise


def _running() -> Manifest:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    conditions = [{"type": name, "status": "True", "lastTransitionTime": now} for name in _CONDITIONS]
    return {"phase": "Running", "startTime": now, "conditions": conditions}
