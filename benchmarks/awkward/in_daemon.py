"""Gives a case to the real daemon on a fresh control plane, and meanwhile asks it to bind plain pods."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, groupby

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.awkward.case import BYSTANDER, TENANT, Case, Change, Delete, Patch, Row, probe
from benchmarks.usage import cpu_seconds
from moorage.testing.client import Client, concurrently
from moorage.testing.control_plane import ControlPlane, ControlPlaneError, Process, wait_for

HEAD = ["probes", "slowest probe, s", "Lease", "restart, s", "longest step, s"]
PROBE_LIMIT = 2
PROBE_PAUSE = 0.2
PATIENCE = 30  # Seconds, for a probe and for a restart.
WAVE_SECONDS = 4  # How long the daemon may work on one wave before the next comes.
LONGEST_STEP = "moorage_longest_step_seconds"
# Some objects cannot be decoded, so the server is asked to answer with a summary.
_SUMMARY = "application/json;as=Table;g=meta.k8s.io;v=v1"


def run(case: Case) -> Row:
    with ControlPlane() as plane, ThreadPoolExecutor(1) as thread:
        client = plane.client
        namespaces = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}} for n in (TENANT, BYSTANDER)
        ]
        _apply(client, [*namespaces, *case.standing])
        daemon, probes = plane.start_moorage("--leader-elect").wait_ready(), _probes(client)
        next(probes)  # It shows that the daemon leads, and is not counted.
        leader = _lease(client)["holderIdentity"]
        load = thread.submit(_send_waves, client, daemon, case.waves)
        waits: list[float] = []
        while not load.done() or len(waits) < 3:
            time.sleep(PROBE_PAUSE)
            waits.append(next(probes))
            if waits[-1] >= PATIENCE:
                break
        load.result()
        kept = _still_leads(client, daemon, leader)
        longest_step = _gauge(daemon, LONGEST_STEP) if kept else None
        daemon.kill()
        restart = _restart(plane, probes)
    checks = {
        f"a plain pod waited over {PROBE_LIMIT} s": max(waits) <= PROBE_LIMIT,
        "the Lease was lost": kept,
        "a restarted daemon did not get ready and bind": restart is not None,
    }
    slowest = f"over {PATIENCE}" if max(waits) >= PATIENCE else _seconds(max(waits))
    cells = [str(len(waits)), slowest, "kept" if kept else "lost", _seconds(restart), _seconds(longest_step)]
    return Row(cells, [miss for miss, passed in checks.items() if not passed])


def _seconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _within(seconds: float, condition: Callable[[], object]) -> bool:
    try:
        wait_for(condition, "", seconds)
    except TimeoutError:
        return False
    return True


def _probes(client: Client) -> Iterator[float]:
    """Each creates a plain pod, and gives the seconds from then until it is bound."""

    def is_bound(name: str) -> bool:
        return "nodeName" in client.get("Pod", name, BYSTANDER)["spec"]

    for number in count():
        name = client.create(probe(number))["metadata"]["name"]
        began = time.monotonic()
        _within(PATIENCE, partial(is_bound, name))
        waited = time.monotonic() - began
        client.delete("Pod", name, BYSTANDER)
        yield waited


def _send_waves(client: Client, daemon: Process, waves: Sequence[Sequence[Change]]) -> None:
    def is_idle() -> bool:
        if not daemon.running:
            return True
        before = cpu_seconds(daemon.pid)
        time.sleep(0.5)
        return cpu_seconds(daemon.pid) - before < 0.1

    for wave in waves:
        _apply(client, wave)
        _within(WAVE_SECONDS, is_idle)


def _apply(client: Client, changes: Sequence[Change]) -> None:
    """Neighbours of one kind go together, and the kinds in their order."""
    for _, alike in groupby(changes, lambda each: each["kind"] if isinstance(each, dict) else type(each)):
        concurrently(partial(_change, client), alike)


def _change(client: Client, change: Change) -> None:
    target = change if isinstance(change, dict) else change.target
    kind, name, namespace = (
        target["kind"],
        target["metadata"]["name"],
        target["metadata"].get("namespace", ""),
    )
    if isinstance(change, Patch):
        client.patch(kind, name, change.patch, namespace)
    elif isinstance(change, Delete):
        client.delete(kind, name, namespace)
    elif namespace:
        path = client.resource(kind, target["apiVersion"]).path(namespace)
        client.request("POST", f"{path}?includeObject=None", target, accept=_SUMMARY)
    else:
        client.create(target)


def _lease(client: Client) -> dict[str, str]:
    return dict(client.get("Lease", "moorage", "kube-system")["spec"])


def _still_leads(client: Client, daemon: Process, leader: str) -> bool:
    """A daemon that loses its Lease exits. One that has kept it renews it once more."""
    before = _lease(client)["renewTime"]
    renewed = _within(10, lambda: _lease(client)["renewTime"] != before)
    return renewed and daemon.running and _lease(client).get("holderIdentity") == leader


def _gauge(daemon: Process, name: str) -> float | None:
    families = text_string_to_metric_families(daemon.get("/metrics"))
    return next((float(family.samples[0].value) for family in families if family.name == name), None)


def _restart(plane: ControlPlane, probes: Iterator[float]) -> float | None:
    """Seconds until a new daemon is ready and has bound a plain pod.

    Its predecessor was killed, so it must fence the waiting pods. The Lease is cut short, to spare the wait for it.
    """
    plane.client.patch("Lease", "moorage", {"spec": {"leaseDurationSeconds": 1}}, "kube-system")
    began = time.monotonic()
    try:
        plane.start_moorage("--leader-elect").wait_ready(PATIENCE)
    except ControlPlaneError:
        return None
    return time.monotonic() - began if next(probes) < PATIENCE else None
