"""Where the scheduler keeps objects of its own, for a command that is not given its configuration."""

from moorage.kube.errors import RequestError
from moorage.kube.pool import ConnectionPool

AS_INSTALLED, BY_DEFAULT = "moorage-system", "kube-system"


async def find_own_namespace(pool: ConnectionPool) -> str:
    """The manifests' namespace if it exists or, where that may not be asked, if it can be read. Raises RequestError."""
    try:
        listed = await pool.request("GET", f"/api/v1/namespaces?fieldSelector=metadata.name%3D{AS_INSTALLED}")
        return AS_INSTALLED if f'"{AS_INSTALLED}"'.encode() in listed else BY_DEFAULT
    except RequestError as error:
        if error.status != 403:
            raise
    try:
        await pool.request("GET", f"/api/v1/namespaces/{AS_INSTALLED}/configmaps?limit=1")
    except RequestError as error:
        if error.status != 403:
            raise
        return BY_DEFAULT
    return AS_INSTALLED
