"""`moorage run` as an operator sees it."""

import re
import socket
import time
from pathlib import Path

import pytest
import urllib3

from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import node, pod
from tests.e2e.daemon.pace import COMMAND, PATIENCE
from tests.e2e.daemon.support import (
    bound_count,
    events,
    logged,
    metric,
    node_of,
    wait_bound,
    wait_logged,
    wait_refused,
    write_config,
    write_kubeconfig,
)
from tests.e2e.plugins.support import recorded, records

MANUAL = (Path(__file__).parents[3] / "docs/operating/running.md").read_text()


def test_with_the_documented_permissions_a_stable_record_is_made_changed_and_dropped(plane, tmp_path):
    profile = {"pluginConfig": [{"name": "StableScheduling", "args": {"forgetAfterSeconds": 1}}]}
    config = write_config(tmp_path / "config.yaml", profiles=[profile])
    plane.start_moorage("--config", config)
    plane.client.create(node("n"))
    for name in ("db-0", "db-1"):
        plane.client.create(pod(name, annotations={"moorage.dev/stable": "preferred"}))
        wait_for(lambda name=name: name in recorded(plane), f"{name} to be recorded")
    for name in ("db-0", "db-1"):
        plane.client.delete("Pod", name)
    wait_for(lambda: not records(plane), "the record to be dropped")


def test_with_the_documented_permissions_a_pod_is_refused_then_bound_and_all_is_told(plane, tmp_path):
    token = plane.moorage_token
    plane.client.create_all([node("small", cpu=1), pod("web", cpu=2), pod("theirs", schedulerName="other")])
    kubeconfig = write_kubeconfig(tmp_path / "config", plane, token=token)
    moorage = plane.start_moorage("--kubeconfig", kubeconfig, "--leader-elect")

    refusal = wait_refused(plane, "web")
    assert refusal["reason"] == "Unschedulable"
    assert refusal["message"].startswith("0/1 nodes are available: 1 Insufficient cpu.")
    [warning] = wait_for(lambda: events(plane, "FailedScheduling"), "the warning")
    assert (warning["type"], warning["action"], warning["message"]) == (
        "Warning",
        "Scheduling",
        refusal["message"],
    )
    assert metric(moorage, "scheduler_pending_pods", queue="unschedulable") == 1

    plane.client.create(node("large", cpu=4))
    assert wait_bound(plane, "web") == "large"
    web = plane.client.get("Pod", "web")["metadata"]
    [event] = wait_for(lambda: events(plane, "Scheduled"), "the event")
    assert (event["involvedObject"]["uid"], event["reportingComponent"]) == (web["uid"], "moorage")
    assert wait_logged(moorage, "pod bound")["decision"] == web["annotations"]["moorage.dev/decision"]
    for result in ("scheduled", "unschedulable"):
        assert metric(moorage, "scheduler_schedule_attempts_total", profile="moorage", result=result) == 1
    assert node_of(plane, "theirs") is None

    served = set(
        re.findall(r"^# TYPE ((?:scheduler|moorage|rest|leader)_\w+)", moorage.get("/metrics"), re.MULTILINE)
    )
    assert served == set(re.findall(r"^\| `((?:scheduler|moorage|rest|leader)_\w+)`", MANUAL, re.MULTILINE))
    assert moorage.stop() == 0
    assert logged(moorage, "gave the Lease back")
    assert not logged(moorage, "missing permission")
    assert token not in moorage.log()


def test_each_profile_places_its_own_pods_within_the_rate_limit(plane, tmp_path):
    untainted = {
        "schedulerName": "lenient",
        "plugins": {"filter": {"disabled": [{"name": "TaintToleration"}]}},
    }
    config = write_config(
        tmp_path / "config.yaml",
        profiles=[{"schedulerName": "strict"}, untainted],
        clientConnection={"kubeconfig": "/overridden/by/the/flag", "qps": 10, "burst": 1},
    )
    plane.client.create_all([node("n1", taints=[{"key": "a", "effect": "NoSchedule"}])])
    moorage = plane.start_moorage("--config", config, "--no-leader-elect").wait_ready()
    began = time.monotonic()
    plane.client.create_all(pod(f"p{n}", schedulerName="lenient") for n in range(11))
    wait_for(lambda: bound_count(plane) == 11, "the bindings")
    assert time.monotonic() - began >= 1
    plane.client.create(pod("held", schedulerName="strict"))
    wait_refused(plane, "held", "untolerated taint")
    assert "Lease" not in moorage.log()


def test_the_routes_answer_what_probes_send_and_outlast_what_they_do_not(plane):
    moorage = plane.start_moorage()
    wait_logged(moorage, "scheduling")
    address = wait_logged(moorage, "listening")["address"]
    host, _, port = address.rpartition(":")

    def ask(method, route):
        reply = urllib3.request(method, f"http://{address}/{route}", retries=False)
        return reply.status, reply.data

    with socket.create_connection((host, port)) as silent, socket.create_connection((host, port)) as odd:
        silent.sendall(b"GET /healthz")
        odd.sendall(b"\xff\x00\r\n\r\n")
        assert odd.recv(4096).startswith(b"HTTP/1.1 404")
        assert ask("GET", "readyz?verbose") == (200, b"ok")
        assert ask("HEAD", "metrics") == (200, b"")
        assert (ask("GET", "other")[0], ask("POST", "healthz")[0]) == (404, 405)
        assert moorage.stop() == 0
    assert "Traceback" not in moorage.log()


def test_a_pod_is_bound_without_loading_the_libraries_that_only_some_setups_need(plane):
    plane.client.create_all([node("n1"), pod("web")])
    moorage = plane.start_moorage(env={"PYTHONPROFILEIMPORTTIME": "1"})
    wait_bound(plane, "web")
    loaded = set(re.findall(r"^import time:.*\| +(\S+)$", moorage.log(), re.MULTILINE))
    assert "numpy" in loaded
    assert not loaded & {"aiohttp", "cryptography", "kubernetes_asyncio", "rich.console"}


def test_an_api_server_that_is_down_is_waited_for_and_port_0_picks_a_port(plane):
    plane.client.create_all([node("n1"), pod("web")])
    plane.stop_api_server()
    moorage = plane.start_moorage("--listen", "127.0.0.1:0")
    assert wait_logged(moorage, "cannot reach the API server; waiting for it")["server"] == plane.url
    address = wait_logged(moorage, "listening")["address"]

    def probe(route):
        reply = urllib3.request("GET", f"http://{address}/{route}", retries=False)
        return reply.status, reply.data.decode()

    assert probe("healthz") == probe("livez") == (200, "ok")
    assert probe("readyz")[0] == 503
    plane.start_api_server()
    assert wait_bound(plane, "web") == "n1"
    assert probe("readyz") == (200, "ok")


HOOKS = """
import asyncio

from moorage import Node, Plugin


class Hooks(Plugin):
    def __init__(self):
        self.runs = 0

    async def run(self, api):
        self.runs += 1
        if self.runs == 1:
            raise RuntimeError("first run")
        await api.patch(Node, "n1", {"metadata": {"labels": {"runs": str(self.runs)}}})

    async def pre_bind(self, pod, node, api):
        if pod.name == "broken":
            raise KeyError("é" * 2000)
        if pod.name.startswith("slow"):
            await asyncio.Event().wait()

    async def post_bind(self, pod, node, api):
        await api.patch(Node, node.name, {"metadata": {"labels": {"last": pod.name}}})
        raise RuntimeError("too late")
"""


@pytest.mark.rights({"apiGroups": [""], "resources": ["nodes"], "verbs": ["patch"]})
def test_hooks_that_raise_or_take_long_hold_up_no_other_pod(plane, tmp_path):
    (tmp_path / "hooks.py").write_text(HOOKS, encoding="utf-8")
    plane.client.create_all([node("n1"), pod("broken"), *(pod(f"slow-{n}") for n in range(80))])
    moorage = plane.start_moorage("--plugin", tmp_path / "hooks.py").wait_ready()
    wait_for(lambda: metric(moorage, "scheduler_cache_size", type="assumed_pods") >= 80, "the slow pods")
    plane.client.create(pod("web"))

    assert wait_bound(plane, "web") == "n1"
    assert wait_refused(plane, "broken", "Hooks.pre_bind raised KeyError")["reason"] == "SchedulerError"
    note = wait_for(lambda: events(plane, "FailedScheduling"), "the warning")[0]["message"]
    assert 1000 < len(note.encode()) <= 1024
    labels = {"runs": "2", "last": "web"}.items()
    wait_for(lambda: labels <= plane.client.get("Node", "n1")["metadata"]["labels"].items(), "the hooks")
    assert "too late" in wait_logged(moorage, "post_bind raised")["exception"]
    assert moorage.stop(timeout=10) == 0
    assert bound_count(plane) == 1


CLOCK_WATCHER = """
import anyio
from moorage import Plugin

class ClockWatcher(Plugin):
    async def run(self, api):
        began = self.scheduler.now
        while self.scheduler.now < began + 1:
            await anyio.sleep(0.05)
        self.scheduler.log_error("time passes")
"""


def test_a_background_task_sees_time_pass_in_a_quiet_cluster(plane, tmp_path):
    (tmp_path / "clock.py").write_text(CLOCK_WATCHER)
    # These two ask for an absent CRD now and then, which would move the clock.
    off = {"multiPoint": {"disabled": [{"name": "HighAvailability"}, {"name": "StableScheduling"}]}}
    config = write_config(tmp_path / "config.yaml", profiles=[{"plugins": off}])
    moorage = plane.start_moorage("--plugin", tmp_path / "clock.py", "--config", config)
    assert wait_logged(moorage, "a plugin failed")["error"] == "ClockWatcher: time passes"


STUCK = """
import pathlib, time
from moorage import Plugin

class Stuck(Plugin):
    def pre_filter(self, pod):
        while not pathlib.Path(__file__).with_name("go").exists():
            time.sleep(0.01)
"""


def test_livez_fails_with_an_answer_while_the_loop_is_stuck(plane, tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK)
    plane.client.create_all([node("n1"), pod("web")])
    moorage = plane.start_moorage("--plugin", tmp_path / "stuck.py", command=COMMAND)
    wait_logged(moorage, "scheduling")
    wait_for(lambda: "loop has been stuck" in moorage.get("/livez"), "the probe to fail", PATIENCE)
    assert urllib3.request("GET", f"{moorage.url}/livez", retries=False).status == 503
    (tmp_path / "go").touch()
    wait_for(lambda: moorage.get("/livez") == "ok", "the probe to pass")


def test_an_overfill_by_another_scheduler_is_counted_and_told(plane):
    plane.client.create_all([node("n1", cpu=4), pod("ours", cpu=3)])
    moorage = plane.start_moorage()
    wait_bound(plane, "ours")
    plane.client.create(pod("theirs", cpu=3, schedulerName="default-scheduler", nodeName="n1"))
    [event] = wait_for(lambda: events(plane, "NodeOverfilled"), "the warning")
    assert (event["type"], event["involvedObject"]["name"]) == ("Warning", "theirs")
    assert metric(moorage, "moorage_node_overfills_total") == 1


@pytest.mark.rights(
    {
        "apiGroups": ["coordination.k8s.io"],
        "resources": ["leases"],
        "verbs": ["get", "list", "watch", "update"],
    }
)
def test_two_daemons_with_different_names_both_lead(plane):
    plane.client.create_all([node("n"), *(pod(name, schedulerName=name) for name in "ab")])
    for name in "ab":
        plane.start_moorage("--leader-elect", "--scheduler-name", name)

    assert wait_bound(plane, "a") == wait_bound(plane, "b") == "n"
