"""Where objects live in the server's URL space."""

from functools import lru_cache
from urllib.parse import quote

from moorage.model.meta import Kind


def group_path(kind: Kind) -> str:
    return f"/apis/{kind.api_version}" if "/" in kind.api_version else f"/api/{kind.api_version}"


@lru_cache(maxsize=256)
def collection_path(kind: Kind, namespace: str = "") -> str:
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and kind.namespaced else ""
    return f"{group_path(kind)}{scope}/{kind.plural}"


def object_path(kind: Kind, key: str, subresource: str = "") -> str:
    namespace, _, name = key.partition("/") if kind.namespaced else ("", "", key)
    # Without a name, a request would reach the whole collection.
    if name in ("", ".", "..") or (kind.namespaced and namespace in ("", ".", "..")):
        form = "namespace/name" if kind.namespaced else "a name"
        raise ValueError(f"the key of a {kind.name} is {form}, not {key!r}")
    path = f"{collection_path(kind, namespace)}/{quote(name, safe='')}"
    return f"{path}/{quote(subresource, safe='')}" if subresource else path


def namespace_in(path: str) -> str:
    """Empty for a path outside any namespace."""
    return path.partition("/namespaces/")[2].partition("/")[0]
