"""Reading kubeconfig files."""

import json
import os
import tempfile
from base64 import b64encode
from datetime import UTC, datetime, timedelta

import anyio
import pytest
import yaml
from cryptography import x509

from moorage.daemon.webhook.issuer import self_signed
from moorage.kube import exec_command
from moorage.kube.credentials import Credentials
from moorage.kube.kubeconfig import CredentialsError

FILE = """\
current-context: a
contexts:
- {name: a, context: {cluster: a, user: a}}
- {name: b, context: {cluster: b, user: a}}
clusters:
- {name: a, cluster: {server: "https://a.invalid"}}
- {name: b, cluster: {server: "https://b.invalid"}}
users:
- {name: a, user: {token: SECRET}}
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_saved_on_windows_reads_the_same(path, encoding):
    path.write_text(FILE, encoding=encoding, newline="\r\n")
    identity = (await Credentials.load(path)).current
    assert (identity.server, identity.authorization) == ("https://a.invalid", "Bearer SECRET")
    assert "SECRET" not in repr(identity)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(json.dumps(yaml.safe_load(FILE), indent="\t"), id="JSON with tabs"),
        pytest.param(FILE.replace("\n", "\t\n").replace("context: a", "context:\ta"), id="stray tabs"),
        pytest.param(FILE + "---\n", id="a closing separator"),
        pytest.param(FILE + "---\n" + FILE.replace("SECRET", "OTHER"), id="a second document"),
        pytest.param(FILE.replace(": a", ": 2024-05-01"), id="dates for names"),
    ],
)
async def test_a_file_that_kubectl_reads_is_read_the_same(path, text):
    path.write_text(text)
    identity = (await Credentials.load(path)).current
    assert (identity.server, identity.authorization) == ("https://a.invalid", "Bearer SECRET")


async def test_of_the_files_in_the_variable_the_first_wins_and_a_missing_one_is_passed_over(
    path, monkeypatch
):
    first = path.with_name("first")
    first.write_text("current-context: b\nusers: [{name: a, user: {token: FIRST}}]")
    path.write_text(FILE)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [path.with_name("missing"), first, path])))
    identity = (await Credentials.load(None)).current
    assert (identity.server, identity.authorization) == ("https://b.invalid", "Bearer FIRST")


@pytest.mark.parametrize(
    ("old", "new", "token"),
    [("current-context: a", "current-context: b", "NEW"), ("a.invalid", "c.invalid", "SECRET")],
)
async def test_an_edit_of_the_file_never_moves_a_running_scheduler_to_another_cluster(path, old, new, token):
    path.write_text(FILE)
    credentials = await Credentials.load(path)
    tls = credentials.current.tls
    path.write_text(FILE.replace(old, new).replace("SECRET", "NEW"))
    await credentials.refresh()
    assert (credentials.current.server, credentials.current.authorization) == (
        "https://a.invalid",
        f"Bearer {token}",
    )
    assert credentials.current.tls is tls


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (FILE, "", "current-context is not set"),
        (FILE, "SECRET", "expected a mapping"),
        ("SECRET}}", "SECRET}", "not valid YAML"),
        pytest.param("SECRET", "[" * 5000 + "]" * 5000, "nested too deeply", id="deep"),
        ("SECRET", "!!int SECRET", "a number cannot be read"),
        ("current-context: a", "current-context: [a]", "current-context: expected a name"),
        ("current-context: a", "current-context: c", "name c"),
        ("user: {token", "usr: {token", r"key user in users\[a\]"),
        ("- {name: a, user", "- {user", "users: expected a list of entries that have a name"),
        ('"https://a.invalid"', "a.invalid", "must be a URL"),
        ('"https://a.invalid"', '"https://a.invalid", certificate-authority: ca.crt', r"ca\.crt"),
        ('"https://a.invalid"', '"https://a.invalid", certificate-authority-data: AAAA', "not a PEM"),
        ("token: SECRET", "exec: {apiVersion: v1, command: no-such-tool, args: [SECRET]}", "no-such-tool"),
        ("token: SECRET", "exec: {apiVersion: v1, command: echo, args: [SECRET]}", "no ExecCredential"),
        ("token: SECRET", "exec: {apiVersion: v1, command: 'false'}", "exit code 1"),
        ("token: SECRET", "exec: {apiVersion: v1}", r"`command` - at `user\.exec`"),
        ("token: SECRET", "token: [SECRET]", r"users\[a\].*user\.token"),
        ("token: SECRET", "tokenFile: gone", "tokenFile: .*gone"),
        ("token: SECRET", "token: SECRET, username: me", "both set"),
        ("token: SECRET", "token: SECRET, as-groups: [a]", "as-groups needs `as`"),
        ("token: SECRET", r'token: SECRET, as: "a\r\nb: c"', "as has a line break"),
        ("token: SECRET", "auth-provider: {name: azure}", "auth-provider 'azure' is not supported"),
        ("token: SECRET", "auth-provider: {name: oidc, config: {id-token: SECRET}}", "no valid id-token"),
        (
            '"https://a.invalid"',
            '"https://a.invalid", proxy-url: "socks5://me:SECRET@a"',
            "proxy-url: a SOCKS",
        ),
        (
            '"https://a.invalid"',
            '"https://a.invalid", insecure-skip-tls-verify: true, certificate-authority-data: AAAA',
            "both set",
        ),
    ],
)
async def test_a_wrong_file_is_named_with_the_cause_and_without_its_secrets(path, old, new, cause):
    path.write_text(FILE.replace(old, new))
    with pytest.raises(CredentialsError, match=cause) as error:
        await Credentials.load(path)
    assert str(path) in str(error.value)
    assert "SECRET" not in str(error.value)


@pytest.mark.parametrize(
    "proxy",
    [
        "me:SECRET@proxy:3128",
        "http://me:SECRET@proxy:port",
        "http://me:SEC/RET@proxy",
        "http://me:1/SECRET@proxy",
        "http://me:SECRET%E2%82%AC@proxy",
        "http://m%3Ae:SECRET@proxy",
    ],
)
async def test_a_malformed_proxy_is_refused_without_its_password(path, proxy):
    path.write_text(FILE.replace('"https://a.invalid"', f'"https://a.invalid", proxy-url: "{proxy}"'))
    with pytest.raises(CredentialsError, match="proxy-url must be a URL") as error:
        await Credentials.load(path)
    assert "SEC" not in str(error.value)


@pytest.mark.parametrize("given_by", ["data", "exec"])
async def test_a_private_key_is_never_left_in_the_temporary_folder(path, tmp_path, monkeypatch, given_by):
    certificate, key = self_signed([x509.DNSName("me")])
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    if given_by == "data":
        user = {
            "client-certificate-data": b64encode(certificate).decode(),
            "client-key-data": b64encode(key).decode(),
        }
    else:
        version = "client.authentication.k8s.io/v1"
        status = {"clientCertificateData": certificate.decode(), "clientKeyData": key.decode()}
        (tmp_path / "answer").write_text(
            json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
        )
        user = {"exec": {"apiVersion": version, "command": "cat", "args": [str(tmp_path / "answer")]}}
    path.write_text(FILE.replace("{token: SECRET}", json.dumps(user)))

    assert (await Credentials.load(path)).current.tls_source[-2:] == (certificate, key)
    assert list(scratch.iterdir()) == []


def with_command(path, script):
    command = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}
    path.write_text(FILE.replace("{token: SECRET}", json.dumps({"exec": command})))
    return path


async def test_a_commands_certificate_is_kept_until_shortly_before_it_expires(path):
    certificate, key = self_signed([x509.DNSName("me")])
    status = {"clientCertificateData": certificate.decode(), "clientKeyData": key.decode()}
    status["expirationTimestamp"] = (datetime.now(UTC) + timedelta(hours=10)).isoformat()
    reply = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}
    (answer := path.with_name("answer")).write_text(json.dumps(reply))
    identity = (await Credentials.load(with_command(path, f"cat {answer}"))).current
    assert identity.lifetime == pytest.approx(8 * 3600, abs=60)


async def test_a_commands_prompt_is_shown_and_the_time_out_ends_it_with_its_children(
    path, monkeypatch, capfd
):
    monkeypatch.setattr(exec_command, "TIMEOUT_SECONDS", 1)
    os.mkfifo(pipe := path.with_name("pipe"))
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with pytest.raises(CredentialsError, match="sh gave no answer in 1 s"):
        await Credentials.load(with_command(path, f"exec 3>{pipe}; echo Sign in >&2; sleep 60; true"))
    assert "Sign in" in capfd.readouterr().err
    with anyio.fail_after(10):
        await anyio.wait_readable(reader)
    assert os.read(reader, 1) == b""  # No process holds the other end.
    os.close(reader)
