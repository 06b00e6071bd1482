"""The AdmissionReview that the API server sends about a binding, and the one that answers it."""

from typing import Annotated

import msgspec

from moorage.model.meta import Fields, key_of

_Name = Annotated[str, msgspec.Meta(max_length=253)]


class _Named(Fields):
    name: _Name = ""
    uid: _Name = ""


class _Binding(Fields):
    metadata: _Named = _Named()
    target: _Named = _Named()


class Request(Fields):
    uid: _Name
    namespace: _Name = ""
    dry_run: bool = False
    object: _Binding | None = None

    @property
    def pod_key(self) -> str:
        return key_of(self.namespace, self.object.metadata.name) if self.object else ""

    @property
    def pod_uid(self) -> str:
        """A scheduler may leave it out."""
        return self.object.metadata.uid if self.object else ""

    @property
    def node_name(self) -> str:
        """Empty if the request is about anything but a binding."""
        return self.object.target.name if self.object else ""


class _Review(Fields):
    request: Request


def read_request(body: bytes) -> Request:
    return msgspec.json.decode(body, type=_Review).request


def answer(request: Request, refusal: str | None) -> bytes:
    response: dict[str, object] = {"uid": request.uid, "allowed": refusal is None}
    if refusal is not None:
        response["status"] = {"code": 409, "reason": "Conflict", "message": refusal}
    return msgspec.json.encode(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    )
