"""Who we are to the API server, kept fresh as tokens and certificates rotate."""

import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

import anyio
import structlog
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import load_incluster_config
from kubernetes_asyncio.config.kube_config import KubeConfigLoader
from yarl import URL

from moorage.kube import kubeconfig
from moorage.kube.kubeconfig import CredentialsError

log = structlog.get_logger()

REREAD_SECONDS = 60
EXEC_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Identity:
    server: str
    server_name: str | None
    tls: ssl.SSLContext
    lifetime: float  # Seconds until it should be read again.
    proxy: str | None = field(repr=False)
    authorization: str = field(repr=False)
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
        configuration = Configuration()
        try:
            if self._paths:
                lifetime = await self._read_kubeconfig(configuration)
            else:
                load_incluster_config(configuration, try_refresh_token=False)
                lifetime = REREAD_SECONDS
            return _identity(configuration, lifetime, former)
        except CredentialsError:
            raise
        except Exception as error:  # The library meets a malformed file with any exception.
            files = ", ".join(map(str, self._paths))
            source = f"kubeconfig {files}" if files else "in-cluster service account"
            raise CredentialsError(f"{source}: {str(error) or type(error).__name__}") from None

    async def _read_kubeconfig(self, configuration: Configuration) -> float:
        merged = kubeconfig.merge(self._paths)
        self._context = self._context or merged["current-context"]
        if not self._context:
            raise ValueError("current-context is not set")
        loader = KubeConfigLoader(merged, self._context, config_base_path=None)
        configuration.host = ""
        with anyio.move_on_after(EXEC_TIMEOUT_SECONDS) as scope:
            await loader.load_and_set(configuration)
        if scope.cancelled_caught:
            raise ValueError(f"the credential command gave no answer in {EXEC_TIMEOUT_SECONDS} s")
        expiry: datetime | None = getattr(loader, "exec_plugin_expiry", None)
        if expiry is None:
            return REREAD_SECONDS
        return max(0.8 * (expiry - datetime.now(UTC)).total_seconds(), 1)


def _identity(configuration: Configuration, lifetime: float, former: Identity | None) -> Identity:
    url = URL(configuration.host or "")
    if url.scheme not in ("http", "https") or not url.host or url.user:
        raise ValueError("the cluster's server must be a URL such as https://host:6443")
    server = str(url).rstrip("/")
    if former and server != former.server:
        raise ValueError(f"the server is now {url}, which takes a restart")
    authorization = " ".join(configuration.api_key.get("BearerToken", "").split())
    if not (authorization.isascii() and authorization.isprintable()):
        raise ValueError("the token has characters that no token has, such as a byte order mark")
    files = (configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file)
    source = (configuration.verify_ssl, *(name and Path(name).read_bytes() for name in files))
    # Connections are pooled by TLS context, so a new one means new handshakes.
    tls = former.tls if former and former.tls_source == source else _tls(configuration)
    return Identity(
        server, configuration.tls_server_name, tls, lifetime, configuration.proxy, authorization, source
    )


def _tls(configuration: Configuration) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    except ssl.SSLError:
        raise ValueError("certificate-authority is not a PEM certificate") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many clusters' authorities fail it, and Go takes them.
    if not configuration.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if configuration.cert_file:
        try:
            context.load_cert_chain(configuration.cert_file, configuration.key_file, password="")
        except ssl.SSLError:
            raise ValueError("client-certificate and client-key are not a matching pair in PEM") from None
    return context
