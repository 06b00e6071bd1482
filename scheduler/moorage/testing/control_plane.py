"""A real etcd and kube-apiserver on loopback, for tests, the demo and benchmarks."""

import secrets
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import urllib3
import yaml

from moorage.testing.binaries import find_program
from moorage.testing.client import CONCURRENCY, Client
from moorage.testing.errors import ApiError, ControlPlaneError
from moorage.testing.inventory import delete_all_but, take_inventory
from moorage.testing.kubelet import Kubelet
from moorage.testing.manifests import Manifest
from moorage.testing.processes import Process, ProcessGroup, free_port
from moorage.testing.waiting import wait_for
from moorage.testing.webhook import register_webhook

__all__ = ["ApiError", "ControlPlane", "ControlPlaneError", "Process", "wait_for"]

_REFERENCE_VERSION = "1.34"
_SYSTEM_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}


class ControlPlane:
    """Runs for the length of a `with` block. Nodes are plain objects, and no container is ever started.

    `controllers` are kube-controller-manager's, by the names that its `--controllers` flag takes.
    With `saved`, it starts with the objects that another plane's `save` left in that folder.
    """

    def __init__(
        self,
        controllers: Sequence[str] = (),
        kubelet: bool = False,
        version: str = "1.34",
        saved: Path | None = None,
    ) -> None:
        self.version = version
        self._saved = saved
        self.token = secrets.token_hex(16)
        self.moorage_token = secrets.token_hex(16)  # What `start_moorage` signs in with.
        self._controllers = controllers
        self._wants_kubelet = kubelet
        self._kubelets: list[Kubelet] = []

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._group = ProcessGroup()
            cleanup.callback(self._group.close)
            cleanup.callback(self._stop_kubelets)
            self._prepare()
            cleanup.callback(self._http.clear)
            self._etcd = self._start_etcd()
            self.start_api_server()
            wait_for(self._is_bootstrapped, "the API server to create its own objects")
            self.keep_objects()
            self._start_extras()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def reset(self) -> None:
        """Ends every process started since the block began, and deletes every object made since."""
        self._stop_kubelets()
        for process in self.processes:
            if process not in (self._etcd, self.api_server):
                process.kill()
                process.log_file.unlink()
                self._group.processes.remove(process)
        if not self.api_server.running:
            self.start_api_server()
        delete_all_but(self.client, self._kept_objects)
        self._start_extras()

    def save(self, folder: Path) -> None:
        """Stops the servers, and copies their objects to a new folder. Loading them is quicker than creating them."""
        self.stop_api_server()
        self._etcd.stop()
        shutil.copytree(self.folder / "etcd", folder)

    def keep_objects(self) -> None:
        """Makes `reset` spare the objects that exist now."""
        self._kept_objects = take_inventory(self.client)

    @property
    def processes(self) -> list[Process]:
        """Those started since the last reset, ended or not, and the servers."""
        return list(self._group.processes)

    def kubectl(self, *args: str | Path, stdin: str = "") -> str:
        """Runs kubectl and gives its output."""
        command = [
            self.program("kubectl"),
            "--kubeconfig",
            self.kubeconfig,
            "--cache-dir",
            self.folder,
            *args,
        ]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
        if done.returncode:
            raise ControlPlaneError(f"kubectl {' '.join(map(str, args))}: {done.stderr.strip()}")
        return done.stdout

    def program(self, name: str) -> Path:
        """Where `kubectl` or another of this version's programs is. kube-scheduler is always the one we match."""
        return find_program(name, _REFERENCE_VERSION if name == "kube-scheduler" else self.version)

    def start_moorage(
        self, *args: str | Path, command: Sequence[str | Path] = (), env: Mapping[str, str] | None = None
    ) -> Process:
        """Starts `moorage run` and does not wait. `command` replaces this Python's `-m moorage`.

        It elects no leader unless `args` has `--leader-elect`, so that no successor waits out a Lease.
        """
        address = f"127.0.0.1:{free_port()}"
        moorage = command or (sys.executable, "-m", "moorage")
        kubeconfig = self.folder / f"kubeconfig-{secrets.token_hex(4)}"
        self._write_kubeconfig(kubeconfig, self.moorage_token)
        return self._group.start(
            "moorage",
            [*moorage, "run", "--kubeconfig", kubeconfig, "--listen", address, "--no-leader-elect", *args],
            url=f"http://{address}",
            ready_path="/readyz",
            http=urllib3.PoolManager(retries=False, timeout=10),
            env=env,
        )

    def register_webhook(self) -> list[str]:
        """Has other schedulers' bindings vetted by the Moorage that is started with the arguments which it gives."""
        path = "/apis/authentication.k8s.io/v1/tokenreviews"
        review = self.client.request("POST", path, {"spec": {"token": self.moorage_token}})
        return register_webhook(self.client, self.folder, review["status"]["user"]["username"])

    def start_kube_scheduler(self, config: Manifest | None = None, *flags: str) -> Process:
        """Starts kube-scheduler and does not wait. It elects no leader unless `config` says so."""
        config = config or {}
        complete = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            **config,
            "clientConnection": {"kubeconfig": str(self.kubeconfig), **config.get("clientConnection", {})},
        }
        file = self.folder / f"kube-scheduler-{secrets.token_hex(4)}.yaml"
        file.write_text(yaml.safe_dump(complete))
        if self.version == "1.33":  # It would wait for ever for the device API, which came with 1.34.
            flags = (*flags, "--feature-gates=DynamicResourceAllocation=false")
        return self._start_component("kube-scheduler", "/readyz", f"--config={file}", *flags)

    def start_controllers(self, *names: str) -> Process:
        """Starts a kube-controller-manager with just these controllers, and waits for it."""
        return self._start_component(
            "kube-controller-manager",
            "/healthz",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(names)}",
            "--leader-elect=false",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
        ).wait_ready()

    def start_kubelet(self) -> Kubelet:
        """Starts the stand-in that marks bound pods Running and Ready, and finishes their deletion."""
        self._kubelets.append(Kubelet(self.client))
        return self._kubelets[-1]

    def start_api_server(self, *flags: str) -> None:
        """Starts the API server, always on the same port and data, and waits for it."""
        command = [
            str(self.program("kube-apiserver")),
            f"--etcd-servers={self._etcd.url}",
            f"--cert-dir={self.folder}",
            f"--secure-port={self._port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            # The server writes its serving key before it reads these, which spares us making one.
            f"--service-account-key-file={self._key_file}",
            f"--service-account-signing-key-file={self._key_file}",
            "--service-account-issuer=https://kubernetes.default.svc",
            # Each waits for a controller or a kubelet that is not there.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *flags,
        ]
        self.api_server = self._group.start(
            "kube-apiserver", command, url=self.url, ready_path="/readyz", http=self._http
        )
        self.api_server.wait_ready()

    def stop_api_server(self) -> None:
        """Ends the API server abruptly: a graceful stop waits a minute for open watches."""
        self.api_server.kill()

    def restart_api_server(self, *flags: str) -> None:
        self.stop_api_server()
        self.start_api_server(*flags)

    def _prepare(self) -> None:
        self.folder = self._group.folder
        self.kubeconfig = self.folder / "kubeconfig"
        self.ca_file = self.folder / "apiserver.crt"
        self._key_file = self.folder / "apiserver.key"
        self._port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        users = {"admin": self.token, "moorage": self.moorage_token}
        lines = [f"{token},{name},{name},system:masters\n" for name, token in users.items()]
        (self.folder / "tokens.csv").write_text("".join(lines))
        self._write_kubeconfig(self.kubeconfig, self.token)
        self._http = urllib3.PoolManager(
            headers={"Authorization": f"Bearer {self.token}"},
            ca_certs=str(self.ca_file),
            maxsize=2 * CONCURRENCY,
            retries=False,
            timeout=120,
        )
        self.client = Client(self.url, self._http)

    def _write_kubeconfig(self, file: Path, token: str) -> None:
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
            "current-context": "local",
        }
        file.write_text(yaml.safe_dump(kubeconfig))

    def _start_etcd(self) -> Process:
        if self._saved:
            shutil.copytree(self._saved, self.folder / "etcd")
        url, peer_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        command = [
            str(self.program("etcd")),
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--heartbeat-interval=10",  # A lone member still waits out an election before it serves.
            "--election-timeout=100",
        ]
        http = urllib3.PoolManager(retries=False, timeout=10)
        return self._group.start("etcd", command, url=url, ready_path="/health", http=http).wait_ready()

    def _start_component(self, name: str, ready_path: str, *flags: str) -> Process:
        port = free_port()
        command = [
            str(self.program(name)),
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            f"--tls-cert-file={self.ca_file}",
            f"--tls-private-key-file={self._key_file}",
            "--authorization-always-allow-paths=/healthz,/readyz,/livez,/metrics",
            *flags,
        ]
        http = urllib3.PoolManager(ca_certs=str(self.ca_file), retries=False, timeout=10)
        return self._group.start(
            name, command, url=f"https://127.0.0.1:{port}", ready_path=ready_path, http=http
        )

    def _is_bootstrapped(self) -> bool:
        namespaces = {namespace["metadata"]["name"] for namespace in self.client.list("Namespace")}
        return namespaces >= _SYSTEM_NAMESPACES and bool(self.client.list("Service"))

    def _start_extras(self) -> None:
        if self._controllers:
            self.start_controllers(*self._controllers)
        if self._wants_kubelet:
            self.start_kubelet()

    def _stop_kubelets(self) -> None:
        while self._kubelets:
            self._kubelets.pop().stop()
