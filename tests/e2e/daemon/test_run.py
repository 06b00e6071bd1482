"""`moorage run` as an operator sees it."""

import re
import time
from pathlib import Path

import urllib3
import yaml

from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import node, pod
from tests.e2e.daemon.support import (
    bound_count,
    events,
    grant,
    logged,
    metric,
    node_of,
    service_account_token,
    wait_bound,
    wait_logged,
    wait_refused,
    write_config,
    write_kubeconfig,
)
from tests.e2e.rules.support import recorded, records

MANUAL = (Path(__file__).parents[3] / "docs" / "running.md").read_text()


def documented_token(plane):
    blocks = re.findall(r"```yaml\n(rules:.*?)```", MANUAL, re.DOTALL)
    everywhere, in_kube_system = (yaml.safe_load(block)["rules"] for block in blocks)
    token = service_account_token(plane, "moorage", everywhere)
    grant(plane, "moorage", in_kube_system, "kube-system")
    return token


def test_with_the_documented_permissions_a_stable_record_is_made_changed_and_dropped(plane, tmp_path):
    profile = {"pluginConfig": [{"name": "StableScheduling", "args": {"forgetAfterSeconds": 1}}]}
    config = write_config(tmp_path / "config.yaml", profiles=[profile])
    kubeconfig = write_kubeconfig(tmp_path / "config", plane, token=documented_token(plane))
    plane.start_moorage("--kubeconfig", kubeconfig, "--config", config)
    plane.client.create(node("n"))
    for name in ("db-0", "db-1"):
        plane.client.create(pod(name, annotations={"moorage.dev/stable": "preferred"}))
        wait_for(lambda name=name: name in recorded(plane), f"{name} to be recorded")
    for name in ("db-0", "db-1"):
        plane.client.delete("Pod", name)
    wait_for(lambda: not records(plane), "the record to be dropped")


def test_with_the_documented_permissions_a_pod_is_refused_then_bound_and_all_is_told(plane, tmp_path):
    token = documented_token(plane)
    plane.client.create_all([node("small", cpu=1), pod("web", cpu=2), pod("theirs", schedulerName="other")])
    moorage = plane.start_moorage("--kubeconfig", write_kubeconfig(tmp_path / "config", plane, token=token))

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
        re.findall(r"^# TYPE ((?:scheduler|moorage|rest)_\w+)", moorage.get("/metrics"), re.MULTILINE)
    )
    assert served == set(re.findall(r"^\| `((?:scheduler|moorage|rest)_\w+)`", MANUAL, re.MULTILINE))
    assert moorage.stop() == 0
    assert logged(moorage, "leader election is not enforced: run only one replica")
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
    assert "leader election" not in moorage.log()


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
