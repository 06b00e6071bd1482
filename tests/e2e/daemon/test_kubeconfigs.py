"""Each kubeconfig is given to kubectl and to Moorage, and the real server says who has called."""

import asyncio
import json
import os
import re
import select
import socket
import sys
import threading
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from subprocess import DEVNULL, run
from typing import NamedTuple

import pytest
import yaml
from yarl import URL

from moorage.kube.errors import RequestError
from moorage.testing.control_plane import ControlPlane
from tests.e2e.daemon.authority import HOST, Certificate

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = b'{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}'
ROBOT = "system:serviceaccount:default:robot"
V1 = "client.authentication.k8s.io/v1"

ROOT = Certificate("root", is_authority=True)
INTERMEDIATE = Certificate("intermediate", ROOT, is_authority=True)
SERVER, CAROL = Certificate("server", INTERMEDIATE), Certificate("carol", ROOT)
STRANGER = Certificate("stranger")

COMMAND = f"""#!{sys.executable}
import json, os, sys
with open(os.environ["TOLD"], "a") as told:
    print(os.environ["KUBERNETES_EXEC_INFO"].strip(), file=told)
print(json.dumps({{"apiVersion": "{V1}", "kind": "ExecCredential", "status": json.loads(sys.argv[1])}}))
"""


class Row(NamedTuple):
    """In any text, <admin>, <robot>, <proxy> and <folder> stand for two tokens, the proxy and the file's folder."""

    who: str
    user: dict
    cluster: dict = {}
    env: dict = {}
    is_proxied: bool = False


def data(text):
    return b64encode(text.encode()).decode()


def printing(status, **fields):
    command = {"apiVersion": V1, "command": "./bin/sign-in", "interactiveMode": "Never"}
    env = [{"name": "TOLD", "value": "<folder>/told"}]
    return {"exec": {**command, "args": [json.dumps(status)], "env": env, **fields}}


def pair(certificate):
    return {"clientCertificateData": certificate.pem, "clientKeyData": certificate.key_pem}


ADMIN, FAR = {"token": "<admin>"}, {"server": f"https://{HOST}"}
CAROLS_FILES = {"client-certificate": "carol.crt", "client-key": "carol.key"}
EXTRA = {"scopes": ["a", "b"], "example.com/Team 100%": ["zürich"]}
OIDC = {"id-token": "<robot>", "client-id": "me", "idp-issuer-url": "<proxy>"}
ROWS = {
    "token": Row("admin", ADMIN),
    "intermediate authority": Row("admin", ADMIN, {"certificate-authority": "intermediate.crt"}),
    "authority as data": Row(
        "admin", ADMIN, {"certificate-authority": None, "certificate-authority-data": data(f"é\n{ROOT.pem}")}
    ),
    "no verifying": Row("admin", ADMIN, {"certificate-authority": "", "insecure-skip-tls-verify": True}),
    "certificate files": Row("carol", CAROLS_FILES),
    "certificate data": Row(
        "carol", {"client-certificate-data": data(CAROL.pem), "client-key-data": data(CAROL.key_pem)}
    ),
    "as": Row("dave", {**ADMIN, "as": "dave"}),
    "as, in full": Row(
        "dave", {**ADMIN, "as": "dave", "as-uid": "7", "as-groups": ["red", "blue"], "as-user-extra": EXTRA}
    ),
    "as, by proxy": Row(
        "dave",
        {**ADMIN, "as": "dave", "as-groups": ["red", "blue"], "as-user-extra": EXTRA},
        {"proxy-url": "<proxy>"},
        is_proxied=True,
    ),
    "HTTPS_PROXY": Row("admin", ADMIN, FAR, {"HTTPS_PROXY": "<proxy>", "NO_PROXY": "10.0.0.0/8"}, True),
    "https_proxy": Row("carol", CAROLS_FILES, FAR, {"https_proxy": "<proxy>"}, True),
    "HTTPS_PROXY and loopback": Row("admin", ADMIN, env={"HTTPS_PROXY": "<proxy>"}),
    "proxy-url and NO_PROXY": Row("admin", ADMIN, {**FAR, "proxy-url": "<proxy>"}, {"NO_PROXY": "*"}, True),
    "tls-server-name": Row("admin", ADMIN, {"tls-server-name": HOST}),
    "tokenFile and a stale token": Row(ROBOT, {**ADMIN, "tokenFile": "token"}),
    "tokenFile and an empty token": Row(ROBOT, {"token": "", "tokenFile": "token"}),
    "nulls": Row("admin", {**ADMIN, "exec": None, "auth-provider": None, "as": None}, {"proxy-url": None}),
    "oidc": Row(ROBOT, {"auth-provider": {"name": "oidc", "config": OIDC}}),
    "exec": Row(ROBOT, printing({"token": "<robot>", "expirationTimestamp": None})),
    "exec with nulls": Row("admin", printing(ADMIN, installHint=None, provideClusterInfo=None)),
    "exec and a token": Row("admin", {**ADMIN, **printing({"token": "<robot>"})}),
    "exec and a certificate": Row("carol", {**CAROLS_FILES, **printing({"token": "<robot>"})}),
    "exec and as": Row("dave", {**printing(ADMIN), "as": "dave"}),
    "exec is told of the cluster": Row(
        "admin",
        printing(ADMIN, provideClusterInfo=True),
        {"extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]},
    ),
    "exec gives a certificate": Row(
        "carol", printing({**pair(CAROL), "token": "", "expirationTimestamp": "2999-01-01T00:00:00Z"})
    ),
    "exec gives both, and the certificate counts": Row("carol", printing({**pair(CAROL), **ADMIN})),
    "exec gives both, and the token counts": Row("admin", printing({**pair(STRANGER), **ADMIN})),
}


class Tunnel(BaseHTTPRequestHandler):
    """Leads to the API server, whatever host is asked for."""

    def do_CONNECT(self):
        self.server.tunnels += 1
        with socket.create_connection(self.server.target) as far, suppress(OSError):
            self.send_response(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            while chunk := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(chunk)


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """A server of its own, which knows users by certificate and whose own is from an intermediate authority."""
    folder = tmp_path_factory.mktemp("server")
    certificate, key = SERVER.save(folder / "server")
    certificate.write_text(SERVER.pem + INTERMEDIATE.pem)
    with ControlPlane(version=os.environ.get("MOORAGE_TEST_KUBERNETES", "1.34")) as plane:
        plane.client.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot"}})
        plane.robot_token = plane.kubectl("create", "token", "robot").strip()
        # The plane's own client names no host, so it goes on getting the certificate that it trusts.
        plane.restart_api_server(
            f"--client-ca-file={ROOT.save(folder / 'root')[0]}",
            f"--tls-sni-cert-key={certificate},{key}:localhost,{HOST}",
        )
        yield plane


@pytest.fixture
def tunnel(plane):
    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as server:
        server.target, server.tunnels = ("127.0.0.1", URL(plane.url).port), 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def lay_out(row, plane, tunnel, folder, monkeypatch):
    """Writes the row's kubeconfig and the files that it may name, and sets its variables."""
    values = {"admin": plane.token, "robot": plane.robot_token, "folder": str(folder)}
    values["proxy"] = f"http://127.0.0.1:{tunnel.server_port}"

    def filled(text):
        return re.sub(r"<(\w+)>", lambda name: values[name[1]], text)

    for name, certificate in {"root": ROOT, "intermediate": INTERMEDIATE, "carol": CAROL}.items():
        certificate.save(folder / name)
    (folder / "token").write_text(plane.robot_token + "\n")
    (folder / "told").touch()
    (folder / "bin").mkdir()
    (folder / "bin/sign-in").write_text(COMMAND)
    (folder / "bin/sign-in").chmod(0o700)
    cluster = {"server": plane.url.replace("127.0.0.1", "localhost"), "certificate-authority": "root.crt"}
    document = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster | row.cluster}],
        "users": [{"name": "a", "user": row.user}],
    }
    (folder / "config").write_text(yaml.safe_dump(json.loads(filled(json.dumps(document)))))
    for name in ("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in row.env.items():
        monkeypatch.setenv(name, filled(value))
    return folder / "config"


def ask_kubectl(plane, kubeconfig):
    command = [plane.program("kubectl"), "--kubeconfig", kubeconfig, "auth", "whoami", "-o=json"]
    done = run(command, stdin=DEVNULL, capture_output=True, timeout=30)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
async def test_kubectl_and_moorage_are_the_same_user(plane, tunnel, connect, tmp_path, monkeypatch, row):
    kubeconfig = lay_out(row, plane, tunnel, tmp_path, monkeypatch)

    def outcome(review):
        told = [json.loads(line) for line in (tmp_path / "told").read_text().splitlines()]
        (tmp_path / "told").write_text("")
        tunnels, tunnel.tunnels = tunnel.tunnels, 0
        return json.loads(review)["status"]["userInfo"], tunnels > 0, told

    theirs = outcome(await asyncio.to_thread(ask_kubectl, plane, kubeconfig))
    ours = outcome(await (await connect(kubeconfig)).plugins.request("POST", REVIEWS, REVIEW))
    assert ours == theirs
    assert (ours[0]["username"], ours[1]) == (row.who, row.is_proxied)


async def test_a_watch_has_only_the_rights_of_the_user_it_acts_as(
    plane, tunnel, connect, tmp_path, monkeypatch
):
    api = await connect(lay_out(ROWS["as"], plane, tunnel, tmp_path, monkeypatch))
    with pytest.raises(RequestError, match='User "dave" cannot watch'):
        await anext(api.watches.lines("/api/v1/pods?watch=true", 10))


async def test_a_pods_authority_may_be_an_intermediate(plane, connect, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(plane.robot_token)
    INTERMEDIATE.save(tmp_path / "ca")
    monkeypatch.setattr("moorage.kube.kubeconfig.SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "localhost")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(URL(plane.url).port))
    review = await (await connect(None)).plugins.request("POST", REVIEWS, REVIEW)
    assert json.loads(review)["status"]["userInfo"]["username"] == ROBOT
