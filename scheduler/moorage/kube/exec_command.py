"""Runs a kubeconfig's `exec` command, and reads the credential that it prints."""

import os
import signal
from base64 import b64encode
from contextlib import suppress
from datetime import datetime
from subprocess import DEVNULL
from typing import Annotated, Any, Literal

import anyio
import msgspec

from moorage.kube.entries import Cluster, Exec

TIMEOUT_SECONDS = 60
_EXTENSION = "client.authentication.k8s.io/exec"


class Issued(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _Reply(msgspec.Struct, rename="camel"):
    api_version: str
    kind: Literal["ExecCredential"]
    status: Issued


async def issue(command: Exec, cluster: Cluster) -> Issued:
    """Raises ValueError, whose text has nothing that the command printed."""
    interactive = command.interactive_mode != "Never" and os.isatty(0)
    if command.interactive_mode == "Always" and not interactive:
        raise ValueError("exec.interactiveMode is Always, but standard input is not a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if command.provide_cluster_info:
        spec["cluster"] = _describe(cluster)
    request = {"apiVersion": command.api_version, "kind": "ExecCredential", "spec": spec}
    env = {**os.environ, **{each.name: each.value for each in command.env}}
    env["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    try:
        with anyio.fail_after(TIMEOUT_SECONDS):
            return _read(command, await _run(command, env, interactive))
    except TimeoutError:
        raise ValueError(f"exec: {command.command} gave no answer in {TIMEOUT_SECONDS} s") from None
    except OSError as error:
        problem = f"exec: cannot run {command.command}: {error.strerror}. {command.install_hint}"
        raise ValueError(problem.strip()) from None


def _describe(cluster: Cluster) -> dict[str, Any]:
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": b64encode(cluster.authority()).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
        "config": next((each.extension for each in cluster.extensions if each.name == _EXTENSION), None),
    }
    return {name: value for name, value in fields.items() if value}


async def _run(command: Exec, env: dict[str, str], interactive: bool) -> bytes:
    # In a session of its own its children can be ended with it, but it could not prompt on a terminal.
    apart = not (os.isatty(0) or os.isatty(2))
    async with await anyio.open_process(
        [command.command, *command.args],
        stdin=None if interactive else DEVNULL,
        stderr=None,
        env=env,
        start_new_session=apart,
    ) as process:
        assert process.stdout
        try:
            output = b"".join([chunk async for chunk in process.stdout])
            code = await process.wait()
        except BaseException:
            with suppress(ProcessLookupError):
                if apart:
                    os.killpg(process.pid, signal.SIGKILL)
                else:
                    process.kill()
            raise
    if code:
        raise ValueError(f"exec: {command.command} ended with exit code {code}")
    return output


def _read(command: Exec, output: bytes) -> Issued:
    where = f"exec: {command.command} printed"
    try:
        reply = msgspec.json.decode(output, type=_Reply)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"{where} no ExecCredential in JSON: {error}") from None
    issued = reply.status
    if reply.api_version != command.api_version:
        raise ValueError(f"{where} another apiVersion than {command.api_version}")
    if bool(issued.client_certificate_data) != bool(issued.client_key_data):
        raise ValueError(f"{where} only one of clientCertificateData and clientKeyData")
    if not (issued.token or issued.client_certificate_data):
        raise ValueError(f"{where} neither a token nor a certificate")
    return issued
