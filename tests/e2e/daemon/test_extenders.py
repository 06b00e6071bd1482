"""One extender of the test's own serves the real kube-scheduler and the real daemon."""

import json
import re
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from moorage.daemon.extenders.client import ExtenderClient
from moorage.framework.config import load_settings
from moorage.testing import node, pod
from moorage.testing.control_plane import wait_for
from tests.e2e.daemon.authority import Certificate
from tests.e2e.daemon.support import wait_bound, wait_refused, write_config

GPU = "example.com/gpu"


class Extender(BaseHTTPRequestHandler):
    """Refuses n0, favours n2, and agrees to any victims. Its keys are in lower case, which Go reads too."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        verb = self.path.strip("/")
        self.server.requests.append((verb, request))
        body = getattr(self, verb)(request)
        with suppress(OSError):  # The caller may have given up.
            self.send_response(200)
            self.send_header("Content-Length", str(len(body := json.dumps(body).encode())))
            self.end_headers()
            self.wfile.write(body)

    def filter(self, request):
        names = [name for name in names_in(request) if name != "n0"]
        nodes = {
            "items": [
                each
                for each in (request["Nodes"] or {}).get("items", ())
                if each["metadata"]["name"] in names
            ]
        }
        return {
            "failedNodes": {"n0": "no GPU"},
            **({"nodes": nodes} if request["Nodes"] else {"nodenames": names}),
        }

    def prioritize(self, request):
        return [{"host": name, "score": 10 * (name == "n2")} for name in names_in(request)]

    def preempt(self, request):
        return {
            "nodeNameToMetaVictims": {
                name: {"pods": [{"uid": uid} for uid in uids]} for name, uids in victims_in(request).items()
            }
        }

    def bind(self, request):
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": request["PodName"]},
            "target": {"name": request["Node"]},
        }
        self.server.plane.client.request(
            "POST", f"/api/v1/namespaces/default/pods/{request['PodName']}/binding", binding
        )
        return {}

    def babble(self, request):
        return {"nodes": "what?"}

    def hang(self, request):
        self.server.closing.wait(60)

    def log_message(self, *args):
        pass


def names_in(request):
    return request["NodeNames"] or [each["metadata"]["name"] for each in request["Nodes"]["items"]]


def victims_in(request):
    by_node = request["NodeNameToVictims"] or request["NodeNameToMetaVictims"]
    return {
        name: [each.get("UID") or each["metadata"]["uid"] for each in victims["Pods"]]
        for name, victims in by_node.items()
    }


@pytest.fixture
def extender(plane):
    """It serves TLS with the API server's own certificate, which is good for 127.0.0.1."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Extender)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(plane.folder / "apiserver.crt", plane.folder / "apiserver.key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.plane, server.requests, server.closing = plane, [], threading.Event()
    server.address = {
        "urlPrefix": f"https://127.0.0.1:{server.server_port}/",
        "tlsConfig": {"caFile": str(plane.ca_file)},
    }
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


def gist(verb, request):
    """All that a request says, less what differs from one pod or run to the next."""
    if verb == "bind":
        return verb, sorted(request), request["Node"]
    whole = {key: sorted(value) for key, value in request["Pod"].items() if key in ("metadata", "spec")}
    shape = {key: value is None for key, value in request.items()}
    about = (
        {name: len(uids) for name, uids in victims_in(request).items()}
        if verb == "preempt"
        else sorted(names_in(request))
    )
    return verb, shape, whole["spec"], about


@pytest.mark.parametrize("cached", [False, True])
def test_both_schedulers_send_equivalent_requests_and_choose_alike(plane, extender, tmp_path, cached):
    verbs = {f"{verb}Verb": verb for verb in ("filter", "prioritize", "preempt", "bind")}
    managed = [{"name": GPU, "ignoredByScheduler": True}]
    extenders = [
        {**extender.address, **verbs, "weight": 5, "nodeCacheCapable": cached, "managedResources": managed}
    ]
    plane.start_moorage("--config", write_config(tmp_path / "config.yaml", extenders=extenders))
    plane.start_kube_scheduler({"extenders": extenders})
    urgent = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "urgent"},
        "value": 9,
    }
    plane.client.create_all(
        [urgent, node("n0", cpu=2), node("n1", cpu=3), node("n2", cpu=4), node("tiny", cpu="100m")]
    )
    heard = {}
    for scheduler in ("default-scheduler", "moorage"):
        options = {"resources": {GPU: 1}, "schedulerName": scheduler, "terminationGracePeriodSeconds": 0}
        plane.client.create(pod("first", cpu=1, **options))
        assert wait_bound(plane, "first") == "n2"
        plane.client.create(pod("urgent", cpu=4, priorityClassName="urgent", **options))
        assert wait_bound(plane, "urgent") == "n2"
        plane.client.delete("Pod", "urgent")
        heard[scheduler] = [gist(*each) for each in extender.requests]
        extender.requests.clear()
    assert [each[0] for each in heard["moorage"]] == [
        "filter",
        "prioritize",
        "bind",
        "preempt",
        "filter",
        "bind",
    ]
    # kube-scheduler may repeat a call, when its attempt races with the victim's deletion.
    assert {json.dumps(each, sort_keys=True) for each in heard["moorage"]} == {
        json.dumps(each, sort_keys=True) for each in heard["default-scheduler"]
    }


def test_a_slow_dead_or_babbling_extender_holds_up_only_the_pods_that_need_it(plane, extender, tmp_path):
    def managing(name, **fields):
        return {
            **extender.address,
            "managedResources": [{"name": f"example.com/{name}", "ignoredByScheduler": True}],
            **fields,
        }

    extenders = [
        managing("slow", filterVerb="hang", httpTimeout="1s"),
        managing("babbling", filterVerb="babble"),
        managing("untrusted", filterVerb="filter", tlsConfig={}),
        managing("unchecked", filterVerb="filter", tlsConfig=None, enableHTTPS=True),
        managing("ignorable", filterVerb="babble", ignorable=True),
    ]
    plane.start_moorage("--config", write_config(tmp_path / "config.yaml", extenders=extenders))
    needy = [
        pod(name, resources={f"example.com/{name}": 1})
        for name in ("slow", "babbling", "untrusted", "unchecked", "ignorable")
    ]
    plane.client.create_all([node("n1"), *needy])
    wait_for(lambda: any(verb == "hang" for verb, _ in extender.requests), "the slow call to begin")
    plane.client.create(pod("plain"))
    assert (wait_bound(plane, "plain"), wait_bound(plane, "ignorable")) == ("n1", "n1")
    wait_refused(plane, "slow", "no answer within 1 s")
    wait_refused(plane, "babbling", "nodes cannot be read")
    for name in ("untrusted", "unchecked"):
        wait_refused(plane, name, "certificate verify failed")


async def test_an_extenders_authority_may_be_an_intermediate(extender, tmp_path):
    intermediate = Certificate("intermediate", Certificate("root", is_authority=True), is_authority=True)
    extender.socket.context.load_cert_chain(*Certificate("extender", intermediate).save(tmp_path / "own"))
    trust = {"caFile": str(intermediate.save(tmp_path / "authority")[0])}
    extenders = [{**extender.address, "tlsConfig": trust, "weight": 1, "prioritizeVerb": "prioritize"}]
    document = yaml.safe_load(write_config(tmp_path / "config.yaml", extenders=extenders).read_text())
    (configured,) = load_settings(document).extenders
    client = ExtenderClient([configured])
    try:
        scores = await client.post(configured, "prioritize", {"NodeNames": ["n2"], "Nodes": None}, list)
    finally:
        await client.close()
    assert [score["host"] for score in scores] == ["n2"]


def test_the_manuals_configuration_loads():
    page = (Path(__file__).parents[3] / "docs/operating/extenders.md").read_text()
    settings = load_settings(yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]))
    assert settings.extenders[0].timeout == 10
    assert settings.ignored_resources == ("example.com/gpu-memory",)
