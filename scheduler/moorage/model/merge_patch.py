"""The JSON merge patch of RFC 7386, for the code that stands in for an API server."""

from collections.abc import Mapping
from typing import Any


def merged(base: Any, patch: Any) -> Any:
    """Mappings are merged, None removes a key, and all else is replaced. Neither argument is changed."""
    if not isinstance(patch, Mapping):
        return patch
    result = dict(base) if isinstance(base, Mapping) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result
