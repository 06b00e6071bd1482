"""How a review gets from a standby to the leader. The leader says on its Lease where it listens."""

import socket
from functools import lru_cache
from ipaddress import ip_address

import aiohttp
import msgspec
from yarl import URL

from moorage.daemon.address import Address
from moorage.kube.lease import Election

ANNOTATION = "moorage.dev/webhook"
FORWARDED = (
    "moorage-forwarded"  # A header. Replicas that disagree on who leads must not pass a review around.
)


class Leader(msgspec.Struct, frozen=True):
    holder: str  # A successor that serves no webhook leaves the annotation as it finds it.
    address: str
    sha256: str  # Of its certificate, which names the Service and may be newer or older than the standby's.


def advertise(election: Election, address: Address, fingerprint: str) -> None:
    election.annotate(
        ANNOTATION, msgspec.json.encode(Leader(election.identity, str(address), fingerprint)).decode()
    )


def other_leader(election: Election) -> Leader | None:
    lease = election.shown
    if lease is None or election.leading or lease.spec.holder_identity == election.identity:
        return None
    try:
        leader = msgspec.json.decode(lease.annotations.get(ANNOTATION, ""), type=Leader)
    except msgspec.DecodeError:
        return None
    return leader if leader.holder == lease.spec.holder_identity else None


async def forward(http: aiohttp.ClientSession, leader: Leader, body: bytes) -> bytes:
    """The leader's answer. Raises aiohttp.ClientError, or ValueError if the annotation makes no sense."""
    url, headers = f"https://{leader.address}/", {FORWARDED: "1", "Content-Type": "application/json"}
    async with http.post(
        url, data=body, headers=headers, ssl=_pinned(leader.sha256), raise_for_status=True
    ) as reply:
        return await reply.read()


@lru_cache(maxsize=1)  # Connections are reused only for the very same object.
def _pinned(sha256: str) -> aiohttp.Fingerprint:
    return aiohttp.Fingerprint(bytes.fromhex(sha256))


def reachable_at(listening: Address, api_server: str) -> Address:
    """If it listens on every interface, the one that leads to the API server. In a pod, that is the pod's IP."""
    if not ip_address(listening.host).is_unspecified:
        return listening
    url = URL(api_server)
    family, _, _, _, peer = socket.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(peer)  # This only chooses a route, and sends nothing.
        return Address(probe.getsockname()[0], listening.port)
