"""Has a local control plane pass bindings through a Moorage on loopback, as the manifests do through a Service."""

from base64 import b64encode
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509

from moorage.daemon.webhook.issuer import self_signed
from moorage.testing.client import Client
from moorage.testing.processes import free_port


def register_webhook(client: Client, scratch: Path, own_user: str) -> list[str]:
    """Gives the arguments for `moorage run`. The bindings that `own_user` sends are not reviewed."""
    port = free_port()
    folder = scratch / f"webhook-{port}"
    folder.mkdir()
    certificate, key = self_signed([x509.IPAddress(ip_address("127.0.0.1"))])
    (folder / "tls.crt").write_bytes(certificate)
    (folder / "tls.key").write_bytes(key)
    bindings = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/binding", "bindings"]}
    webhook = {
        "name": "bindings.moorage.dev",
        "rules": [{**bindings, "operations": ["CREATE"]}],
        "clientConfig": {"url": f"https://127.0.0.1:{port}", "caBundle": b64encode(certificate).decode()},
        "failurePolicy": "Ignore",
        "timeoutSeconds": 2,
        "sideEffects": "NoneOnDryRun",
        "admissionReviewVersions": ["v1"],
        "matchConditions": [
            {"name": "by-another", "expression": f"request.userInfo.username != '{own_user}'"}
        ],
    }
    client.create(
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": f"moorage-{port}"},
            "webhooks": [webhook],
        }
    )
    return [f"--webhook-listen=127.0.0.1:{port}", f"--webhook-cert-dir={folder}"]
