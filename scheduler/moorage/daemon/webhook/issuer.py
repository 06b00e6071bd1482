"""Makes the webhook's certificate, stores it in a Secret, and has the API server trust it."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import ClassVar

import anyio
import msgspec
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from moorage.framework.api import ApiError
from moorage.kube.client import ApiClient
from moorage.kube.credentials import Credentials
from moorage.kube.errors import RequestError
from moorage.kube.paths import object_path
from moorage.kube.pool import Server
from moorage.kube.timing import Backoff, Timeouts
from moorage.model.meta import Fields, Kind, Object, key_of

LIFETIME = timedelta(days=3650)
CLOCK_SKEW = timedelta(hours=1)
PATIENCE_SECONDS = 10  # What was applied together with the Job may take a moment to exist, or to take effect.


class _Service(Fields):
    namespace: str = ""
    name: str = ""


class _ClientConfig(Fields):
    service: _Service | None = None
    ca_bundle: str = ""


class _Webhook(Fields):
    name: str = ""
    client_config: _ClientConfig = _ClientConfig()


class _Configuration(Object):
    kind: ClassVar[Kind] = Kind(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
        namespaced=False,
    )
    webhooks: tuple[_Webhook, ...] = ()


class _Secret(Object):
    kind: ClassVar[Kind] = Kind("v1", "Secret", "secrets")
    data: dict[str, str] = {}


async def issue(kubeconfig: Path | None, name: str) -> str:
    """Says what it did. Raises ApiError or CredentialsError."""
    deadline, backoff = anyio.current_time() + PATIENCE_SECONDS, Backoff()
    async with ApiClient(Server(await Credentials.load(kubeconfig), Timeouts())) as client:
        while True:
            try:
                return await _issue(client, name)
            except RequestError as error:
                if anyio.current_time() > deadline:
                    raise
                await anyio.sleep(backoff.pause(error.retry_after))


async def _issue(client: ApiClient, name: str) -> str:
    configuration = await client.get(_Configuration, name)
    if len(configuration.webhooks) != 1 or not (service := configuration.webhooks[0].client_config.service):
        raise ApiError(
            0, f"ValidatingWebhookConfiguration {name} must have one webhook, with a clientConfig.service"
        )
    secret = await client.get(_Secret, key_of(service.namespace, name))
    stored = {file: b64decode(text) for file, text in secret.data.items()}
    host, trusted = (
        f"{service.name}.{service.namespace}.svc",
        stored.get("ca.crt") or stored.get("tls.crt", b""),
    )
    if _is_usable(stored, host):
        if trusted not in b64decode(configuration.webhooks[0].client_config.ca_bundle):
            await _trust(client, configuration, trusted)
        return f"kept the certificate for {host} in Secret {secret.key}"
    certificate, key = self_signed([x509.DNSName(host)])
    # The replicas serve the former certificate until their kubelets have brought the new one.
    await _trust(client, configuration, certificate + trusted)
    data = {"tls.crt": b64encode(certificate).decode(), "tls.key": b64encode(key).decode(), "ca.crt": None}
    await client.patch(_Secret, secret.key, {"metadata": _unchanged(secret), "data": data})
    return f"made a certificate for {host} in Secret {secret.key}"


async def _trust(client: ApiClient, configuration: _Configuration, bundle: bytes) -> None:
    webhook = {
        "name": configuration.webhooks[0].name,
        "clientConfig": {"caBundle": b64encode(bundle).decode()},
    }
    patch = msgspec.json.encode({"metadata": _unchanged(configuration), "webhooks": [webhook]})
    path = object_path(_Configuration.kind, configuration.key)
    await client.plugins.request("PATCH", path, patch, "application/strategic-merge-patch+json")


def _unchanged(read: Object) -> dict[str, str]:
    return {"resourceVersion": read.metadata.resource_version}


def _is_usable(stored: dict[str, bytes], host: str) -> bool:
    """Whether it is a certificate for that host, with its key, and has a tenth of its lifetime left."""
    try:
        certificate = x509.load_pem_x509_certificate(stored["tls.crt"])
        key = serialization.load_pem_private_key(stored["tls.key"], password=None)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (KeyError, ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
        return False
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    is_fresh = datetime.now(UTC) < end - (end - start) / 10
    return is_fresh and x509.DNSName(host) in names and key.public_key() == certificate.public_key()


def self_signed(names: Sequence[x509.GeneralName]) -> tuple[bytes, bytes]:
    """A certificate and its key, as PEM. It is trusted by itself, so there is no authority's key to guard."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Moorage webhook")])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem), key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
