"""The tutorial's polling filter, fed by a real server, and what a plugin adds to the metrics and the log."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from moorage.testing import node, pod
from moorage.testing.control_plane import wait_for
from tests.e2e.daemon.support import (
    events,
    logged,
    metric,
    wait_bound,
    wait_logged,
    wait_refused,
    write_config,
)
from tests.e2e.testing.test_tutorial import blocks, section


@pytest.fixture
def source():
    class Answer(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(503 if server.hot is None else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(server.hot).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Answer) as server:
        server.hot = None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def explain(plane, name, *flags):
    command = [sys.executable, "-m", "moorage", "explain", name, "--kubeconfig", plane.kubeconfig, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_no_pod_goes_to_a_refused_node_across_a_start_a_take_over_and_an_outage(plane, source, tmp_path):
    (tmp_path / "hot_racks.py").write_text(*blocks("python", section("Poll")))
    args = {"url": f"http://me:SECRET@127.0.0.1:{source.server_port}/", "pollSeconds": 0.2, "staleSeconds": 2}
    config = write_config(
        tmp_path / "c.yaml", profiles=[{"pluginConfig": [{"name": "HotRacks", "args": args}]}]
    )
    rule = ["--config", config, "--plugin", tmp_path / "hot_racks.py"]
    plane.client.create_all(
        [node("r1", cpu=64, labels={"rack": "r1"}), node("r2", labels={"rack": "r2"}), pod("first", cpu=1)]
    )
    leader = plane.start_moorage(*rule, "--leader-elect")
    wait_refused(plane, "first", "HotRacks has no fresh data: HotRacks.poll raised ClientResponseError: 503")

    source.hot = ["r1", "r2"]
    wait_refused(plane, "first", "2 rack too hot")
    assert 'Nothing here says "rack too hot"' in explain(plane, "first")
    assert "2  rack too hot [HotRacks]" in (informed := explain(plane, "first", *rule))
    assert "differs" not in informed
    standby = plane.start_moorage(*rule, "--leader-elect").wait_ready()
    leader.stop()
    assert "2 rack too hot" in wait_logged(standby, "pod waits")["message"]

    source.hot = ["r1"]
    assert wait_bound(plane, "first") == "r2"
    source.hot = None
    wait_for(lambda: metric(standby, "moorage_plugin_data_stale"), "the data to go stale")
    plane.client.create(pod("second", cpu=1))
    wait_refused(plane, "second", "no fresh data")
    source.hot = ["r1"]
    assert wait_bound(plane, "second") == "r2"
    assert metric(standby, "moorage_polls_total", result="error") >= 1
    assert logged(standby, "a poll failed")
    assert "SECRET" not in leader.log() + standby.log() + json.dumps(plane.client.list("Event"))


NOISY = """
import asyncio, logging, time
from prometheus_client import Gauge
from moorage import Plugin

RACKS = Gauge("racks_known", "Racks.")

class Noisy(Plugin):
    def filter_nodes(self, pod, nodes):
        time.sleep(0.4)
        RACKS.set(7)
        logging.info("asked about %s", pod.name)
        logging.debug("a detail")
        yield from ()

    async def pre_bind(self, pod, node, api):
        await asyncio.Event().wait()
"""


@pytest.mark.parametrize("level", ["info", "debug"])
def test_a_plugins_metric_log_line_slowness_and_wait_all_show(plane, tmp_path, level):
    (tmp_path / "noisy.py").write_text(NOISY)
    plane.client.create_all([node("n"), pod("p"), pod("huge", cpu=99)])
    moorage = plane.start_moorage("--plugin", tmp_path / "noisy.py", "--log-level", level)
    [event] = wait_for(lambda: events(plane, "StillWaiting"), "the event")
    assert event["message"] == "Waiting in pre_bind of Noisy, to go to node n"
    assert explain(plane, "p").startswith(f"Its scheduler last said: {event['message']}")
    assert (bool(logged(moorage, "asked about p")), bool(logged(moorage, "a detail"))) == (
        True,
        level == "debug",
    )
    assert (metric(moorage, "racks_known"), metric(moorage, "moorage_waiting_pods", point="pre_bind")) == (
        7,
        1,
    )
    assert metric(moorage, "scheduler_unschedulable_pods", plugin="NodeResourcesFit") == 1
    assert metric(moorage, "moorage_refusals_total", plugin="NodeResourcesFit") >= 1
    assert (
        metric(
            moorage,
            "scheduler_plugin_execution_duration_seconds_sum",
            plugin="Noisy",
            extension_point="Filter",
        )
        >= 0.4
    )
    version = subprocess.check_output([sys.executable, "-m", "moorage", "--version"], text=True).split()[1]
    assert metric(moorage, "moorage_build_info", version=version) == 1


UNRULY = """
import asyncio, logging, threading, time, structlog
from prometheus_client import Gauge
from moorage import Plugin, Status

Gauge("broken", "Raises.").set_function(lambda: 1 / 0)
Gauge("sound", "Does not.").set(1)

class Unruly(Plugin):
    def permit(self, pod, node):
        return Status.wait(6)

class Blocking(Plugin):
    async def poll(self, api):
        logging.info("by logging", extra={"rack": "r1"})
        structlog.get_logger().info("by structlog", url="http://me:SECRET@h/")
        time.sleep(0.6)

class Hanging(Plugin):
    poll_seconds, stale_seconds = 0.5, 1

    async def poll(self, api):
        await asyncio.to_thread(threading.Event().wait)
"""


def test_unruly_plugins_are_named_and_hide_nothing(plane, tmp_path):
    (tmp_path / "unruly.py").write_text(UNRULY)
    plane.client.create_all([node("n"), pod("p")])
    moorage = plane.start_moorage("--plugin", tmp_path / "unruly.py")
    assert wait_logged(moorage, "a poll held up scheduling")["plugin"] == "Blocking"
    assert (wait_logged(moorage, "by logging")["rack"], wait_logged(moorage, "by structlog")["url"]) == (
        "r1",
        "http://h/",
    )
    assert metric(moorage, "sound") == 1
    assert "collecting broken raised" in wait_logged(moorage, "a plugin failed")["error"]
    wait_refused(plane, "p", "timeout")
    plane.client.patch("Pod", "p", {"metadata": {"labels": {"try": "again"}}})
    wait_for(lambda: len(events(plane, "FailedScheduling")) == 2, "the end of each wait to be told")
    assert moorage.stop() == 0
