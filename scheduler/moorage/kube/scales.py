"""Reads the `scale` subresource of an owner of any kind."""

import re
from collections.abc import Awaitable, Callable
from time import monotonic

import msgspec

from moorage.cluster.lru import Lru
from moorage.cluster.owners import Owner, Scale
from moorage.kube.errors import RequestError
from moorage.kube.json_text import UNDECODABLE
from moorage.kube.paths import group_path, object_path
from moorage.model.meta import Fields, Kind

DISCOVERY_SECONDS = 30
_API_VERSION = re.compile(r"([a-z0-9][-a-z0-9.]{0,252}/)?[a-z0-9]{1,63}")  # Whoever makes a pod writes it.


class _Resource(Fields):
    name: str = ""
    kind: str = ""
    namespaced: bool = True


class _Resources(Fields):
    resources: list[_Resource] = []


class _ScaleSpec(Fields):
    replicas: int = 0


class _Scale(Fields):
    spec: _ScaleSpec = _ScaleSpec()


class ScaleReader:
    def __init__(self, request: Callable[[str, str], Awaitable[bytes]]) -> None:
        self._request = request
        self._discovered: Lru[dict[str, Kind]] = Lru(256)

    async def read(self, owner: Owner) -> Scale:
        try:
            if (kind := await self._scalable(owner)) is None:
                return Scale(trouble="does not exist: its kind has no such subresource")
            key = f"{owner.namespace}/{owner.name}" if kind.namespaced else owner.name
            reply = await self._request("GET", object_path(kind, key, "scale"))
            return Scale(msgspec.json.decode(reply, type=_Scale).spec.replicas)
        except RequestError as error:
            return Scale(trouble=f"cannot be read: {str(error)[:300]}", may_pass=error.status != 404)
        except (ValueError, *UNDECODABLE):
            return Scale(trouble="cannot be read")

    async def _scalable(self, owner: Owner) -> Kind | None:
        version = owner.api_version
        if not _API_VERSION.fullmatch(version):
            return None
        key = (version, monotonic() // DISCOVERY_SECONDS)
        if (kinds := self._discovered.peek(key)) is None:
            reply = await self._request("GET", group_path(Kind(version, "", "")))
            served = {each.name: each for each in msgspec.json.decode(reply, type=_Resources).resources}
            kinds = self._discovered.get(key, dict)
            for name, each in served.items():
                if f"{name}/scale" in served:
                    kinds[each.kind] = Kind(version, each.kind, name, each.namespaced)
        return kinds.get(owner.kind)
