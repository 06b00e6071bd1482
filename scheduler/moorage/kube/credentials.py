"""Who we are to the API server, kept fresh as tokens and certificates rotate."""

import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

import anyio
import structlog
from yarl import URL

from moorage.kube import kubeconfig
from moorage.kube.entries import Cluster
from moorage.kube.kubeconfig import CredentialsError
from moorage.kube.proxies import proxy_for
from moorage.kube.sign_in import Headers, Proof, impersonation, prove
from moorage.kube.tls import client_context, load_key_pair

log = structlog.get_logger()

REREAD_SECONDS = 60


@dataclass(frozen=True)
class Identity:
    server: str
    server_name: str | None
    tls: ssl.SSLContext
    lifetime: float  # Seconds until it should be read again.
    proxy: str | None = field(repr=False)
    authorization: str = field(repr=False)
    impersonation: Headers = field(repr=False)
    tls_source: tuple[object, ...] = field(repr=False)


class Credentials:
    current: Identity

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._context = ""  # Stays as first read: `kubectl config use-context` must not move a scheduler.
        self._reading = anyio.Lock()
        self._read_at = float("-inf")

    @classmethod
    async def load(cls, path: Path | None) -> "Credentials":
        credentials = cls(kubeconfig.find(path))
        credentials.current = await credentials._read(None)
        return credentials

    async def keep_fresh(self) -> None:
        while True:
            await anyio.sleep(self.current.lifetime)
            await self.refresh()

    async def refresh(self) -> None:
        """Read them again, at most once a second. If that fails, the former ones stay."""
        async with self._reading:
            if monotonic() - self._read_at < 1:
                return
            try:
                self.current = await self._read(self.current)
            except CredentialsError as error:
                log.warning("cannot read the credentials again; keeping the former ones", error=str(error))
            self._read_at = monotonic()

    async def _read(self, former: Identity | None) -> Identity:
        try:
            self._context, cluster, user = kubeconfig.choose(self._paths, self._context)
            url = _server(cluster, former)
            proxy, acting_as = proxy_for(url, cluster.proxy_url), impersonation(user)
            proof = await prove(user, cluster)  # Late, so that nobody answers a prompt in vain.
            source = (cluster.insecure_skip_tls_verify, cluster.authority(), proof.certificate, proof.key)
            # Connections are pooled by TLS context, so a new one means new handshakes.
            tls = former.tls if former and former.tls_source == source else _tls(*source)
        except ValueError as error:
            files = ", ".join(map(str, self._paths))
            where = f"kubeconfig {files}" if files else "in-cluster service account"
            raise CredentialsError(f"{where}: {error}") from None
        server, name = str(url).rstrip("/"), cluster.tls_server_name or None
        return Identity(server, name, tls, _lifetime(proof), proxy, proof.authorization, acting_as, source)


def _server(cluster: Cluster, former: Identity | None) -> URL:
    try:
        url = URL(cluster.server)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.user or url.password:
        raise ValueError("the cluster's server must be a URL such as https://host:6443")
    if former and str(url).rstrip("/") != former.server:
        raise ValueError(f"the server is now {url}, which takes a restart")
    return url


def _lifetime(proof: Proof) -> float:
    if proof.expiry is None:
        return REREAD_SECONDS
    return max(0.8 * (proof.expiry - datetime.now(UTC)).total_seconds(), 1)


def _tls(insecure: bool, authority: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
    if insecure and authority:
        raise ValueError("insecure-skip-tls-verify and certificate-authority are both set; keep one")
    try:
        context = client_context(authority, insecure=insecure)
    except (ssl.SSLError, ValueError):
        raise ValueError("certificate-authority is not a PEM certificate") from None
    if certificate:
        try:
            load_key_pair(context, certificate, key or certificate)
        except ssl.SSLError:
            raise ValueError("client-certificate and client-key are not a matching pair in PEM") from None
        except OSError as error:
            raise ValueError(f"client-certificate needs a writable temporary folder: {error}") from None
    return context
