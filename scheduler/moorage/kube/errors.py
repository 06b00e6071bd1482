"""What a failed request means for the one who made it."""

import re

import msgspec

from moorage.framework.api import ApiError
from moorage.kube.json_text import UNDECODABLE

LONGEST_RETRY_AFTER = 60
_DENIED = re.compile(r'cannot (\w+) resource "([^"]+)" in API group "([^"]*)"')
# Admission comes before storage, and etcd checks a request's size before it takes it.
_NEVER_STORED = re.compile(
    r'(Internal error occurred: )?(failed calling webhook|admission webhook) "'
    r"|etcdserver: request is too large"
    r"|rpc error: code = ResourceExhausted desc = .*message larger than max"
)


class RequestError(ApiError):
    def __init__(self, status: int, message: str, *, retry_after: float = 0, sent: bool = True) -> None:
        super().__init__(status, message)
        self.retry_after = retry_after
        self.sent = sent

    @property
    def in_doubt(self) -> bool:
        """The write may have been stored, or may yet be."""
        return self.sent and (self.status in (0, 408) or self.status >= 500) and not self.turned_away

    @property
    def turned_away(self) -> bool:
        """Whatever the status says, a webhook or the object's size stopped this write, and not the server's health."""
        return _NEVER_STORED.match(str(self)) is not None

    @property
    def throttled(self) -> bool:
        """The server is too busy. A budget that forbids an eviction has the same status."""
        return self.status == 429 and "disruption budget" not in str(self)

    @property
    def transient(self) -> bool:
        """The server did not judge the request itself, so the same one may pass later."""
        return self.status in (0, 401, 408, 429) or self.status >= 500

    @property
    def missing_permission(self) -> tuple[str, str] | None:
        """The verb and resource, if it was authorization that refused and not admission."""
        if self.status != 403 or not (denied := _DENIED.search(str(self))):
            return None
        verb, resource, group = denied.groups()
        return verb, f"{resource}.{group}" if group else resource


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""


def refusal(body: bytes, status: int = 0, retry_after: str = "") -> RequestError:
    """From an error reply, or from the object of a watch's ERROR event."""
    try:
        told = msgspec.json.decode(body, type=_Status)
    except UNDECODABLE:  # A proxy's page, or the server's plain text.
        told = _Status(message=body[:200].decode(errors="replace").strip())
    status = status or told.code
    seconds = min(int(retry_after), LONGEST_RETRY_AFTER) if retry_after.isdecimal() else 0
    return RequestError(status, told.message or f"HTTP {status}", retry_after=seconds)
