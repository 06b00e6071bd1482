"""Which release of Kubernetes the server is."""

import re

import anyio
import msgspec

from moorage.kube.errors import RequestError
from moorage.kube.pool import ConnectionPool
from moorage.kube.timing import Backoff

UNKNOWN = (0, 0)


class _Version(msgspec.Struct, rename="camel"):
    major: str = ""
    minor: str = ""  # Some providers write "33+".
    emulation_minor: str = ""


async def server_version(pool: ConnectionPool) -> tuple[int, int]:
    """A server that will not say is taken for an old one, which is always safe."""
    backoff = Backoff()
    while True:
        try:
            told = msgspec.json.decode(await pool.request("GET", "/version"), type=_Version)
        except msgspec.DecodeError:
            return UNKNOWN
        except RequestError as error:
            if not error.transient:
                return UNKNOWN
            await anyio.sleep(backoff.pause(error.retry_after))
        else:
            numbers = re.match(r"(\d+)\.(\d+)", f"{told.major}.{told.emulation_minor or told.minor}")
            return (int(numbers[1]), int(numbers[2])) if numbers else UNKNOWN
