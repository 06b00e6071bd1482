"""Who we are to the API server, kept fresh as tokens and certificates rotate."""

import ssl
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

import anyio
import structlog
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import load_incluster_config
from kubernetes_asyncio.config.exec_provider import ExecProvider
from kubernetes_asyncio.config.kube_config import KubeConfigLoader
from yarl import URL

from moorage.kube import kubeconfig
from moorage.kube.key_pair import load_key_pair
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


class _Loader(KubeConfigLoader):
    """Keeps in memory the private keys that the library would write to the temporary folder."""

    certificate = key = b""
    expiry: datetime | None = None

    async def load_and_set(self, client_configuration: Configuration) -> None:
        assert self._user is None or isinstance(self._user.value, dict)
        user = self._user.value if self._user else {}
        self.certificate, self.key = (
            b64decode(user.pop(f"client-{each}-data", None) or "") for each in ("certificate", "key")
        )
        await super().load_and_set(client_configuration)

    async def load_from_exec_plugin(self) -> bool:
        assert self._user is not None
        status = await ExecProvider(self._user["exec"]).run()
        if status.get("token"):
            self.token = f"Bearer {status['token']}"
        if status.get("clientCertificateData"):
            self.certificate, self.key = (
                status["clientCertificateData"].encode(),
                status["clientKeyData"].encode(),
            )
        if status.get("expirationTimestamp"):
            self.expiry = datetime.fromisoformat(status["expirationTimestamp"])
        return True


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
                return _identity(configuration, await self._read_kubeconfig(configuration), former)
            load_incluster_config(configuration, try_refresh_token=False)
            return _identity(configuration, None, former)
        except CredentialsError:
            raise
        except Exception as error:  # The library meets a malformed file with any exception.
            files = ", ".join(map(str, self._paths))
            source = f"kubeconfig {files}" if files else "in-cluster service account"
            raise CredentialsError(f"{source}: {str(error) or type(error).__name__}") from None

    async def _read_kubeconfig(self, configuration: Configuration) -> _Loader:
        merged = kubeconfig.merge(self._paths)
        self._context = self._context or merged["current-context"]
        if not self._context:
            raise ValueError("current-context is not set")
        loader = _Loader(merged, self._context, config_base_path=None)
        configuration.host = ""
        with anyio.move_on_after(EXEC_TIMEOUT_SECONDS) as scope:
            await loader.load_and_set(configuration)
        if scope.cancelled_caught:
            raise ValueError(f"the credential command gave no answer in {EXEC_TIMEOUT_SECONDS} s")
        return loader


def _identity(configuration: Configuration, loader: _Loader | None, former: Identity | None) -> Identity:
    url = URL(configuration.host or "")
    if url.scheme not in ("http", "https") or not url.host or url.user:
        raise ValueError("the cluster's server must be a URL such as https://host:6443")
    server = str(url).rstrip("/")
    if former and server != former.server:
        raise ValueError(f"the server is now {url}, which takes a restart")
    authorization = " ".join(configuration.api_key.get("BearerToken", "").split())
    if not (authorization.isascii() and authorization.isprintable()):
        raise ValueError("the token has characters that no token has, such as a byte order mark")
    _check_proxy(configuration.proxy)
    authority, certificate, key = (
        Path(name).read_bytes() if name else b""
        for name in (configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file)
    )
    if loader:
        certificate, key = loader.certificate or certificate, loader.key or key
    source = (configuration.verify_ssl, authority, certificate, key)
    # Connections are pooled by TLS context, so a new one means new handshakes.
    tls = former.tls if former and former.tls_source == source else _tls(configuration, certificate, key)
    expiry = loader and loader.expiry
    lifetime = (
        max(0.8 * (expiry - datetime.now(UTC)).total_seconds(), 1)
        if isinstance(expiry, datetime)
        else REREAD_SECONDS
    )
    return Identity(
        server, configuration.tls_server_name, tls, lifetime, configuration.proxy, authorization, source
    )


def _check_proxy(proxy: str | None) -> None:
    """Any error that a library raises about this URL would quote it, password and all."""
    try:
        url = URL(proxy or "http://unused")
        is_sound = (
            url.scheme in ("http", "https", "socks5") and url.host and "@" not in url.path_qs + url.fragment
        )
        # Basic authentication carries Latin-1, with a colon between the user and the password.
        is_sound = is_sound and max(f"{url.user}{url.password}") <= "\xff" and ":" not in (url.user or "")
    except (ValueError, TypeError):
        is_sound = False
    if not is_sound:
        raise ValueError(
            "proxy-url must be a URL such as http://user:password@host:3128, with odd characters escaped"
        )


def _tls(configuration: Configuration, certificate: bytes, key: bytes) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    except ssl.SSLError:
        raise ValueError("certificate-authority is not a PEM certificate") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many clusters' authorities fail it, and Go takes them.
    if not configuration.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if certificate:
        try:
            load_key_pair(context, certificate, key or certificate)
        except ssl.SSLError:
            raise ValueError("client-certificate and client-key are not a matching pair in PEM") from None
    return context
