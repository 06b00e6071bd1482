"""Reads the configuration file and checks all that does not depend on plugins or flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from moorage.framework.config.decode import decode
from moorage.framework.config.errors import FieldError
from moorage.framework.config.schema import API_VERSION, KIND, Configuration
from moorage.framework.documents import read_documents

MAX_BYTES = 1024 * 1024  # What a ConfigMap can hold.


def read_configuration(config: Path | Mapping[str, Any], warnings: list[str]) -> Configuration:
    if isinstance(config, Mapping):
        document = {"apiVersion": API_VERSION, "kind": KIND, **config}
    else:
        document = _first_document(config, warnings)
    _check_header(document)
    file: Configuration = decode(document, Configuration)
    if file.pod_max_backoff_seconds < file.pod_initial_backoff_seconds:
        raise FieldError(
            "podMaxBackoffSeconds",
            f"{file.pod_max_backoff_seconds} is below podInitialBackoffSeconds, "
            f"{file.pod_initial_backoff_seconds}",
        )
    return file


def _first_document(path: Path, warnings: list[str]) -> dict[str, Any]:
    documents = read_documents(path, max_bytes=MAX_BYTES)
    if not documents or not isinstance(documents[0], dict):
        found = "holds no mapping" if documents else "is empty"
        raise FieldError("", f"{found}; it needs at least 'apiVersion: {API_VERSION}' and 'kind: {KIND}'")
    if len(documents) > 1:
        warnings.append(f"only the first of its {len(documents)} documents is read")
    return documents[0]


def _check_header(document: Mapping[str, Any]) -> None:
    kind, version = document.get("kind"), document.get("apiVersion")
    if kind == "ConfigMap":
        raise FieldError("kind", f"this is a ConfigMap; give the {KIND} that is in its data")
    if kind != KIND:
        raise FieldError("kind", f"must be {KIND}, but is {_shown(kind)}")
    if str(version).startswith((f"{API_VERSION}alpha", f"{API_VERSION}beta")):
        raise FieldError(
            "apiVersion",
            f"{version!r:.100} is no longer read; change it to {API_VERSION}, and remove what v1 lacks: "
            "healthzBindAddress, metricsBindAddress, and retired plugins such as SelectorSpread",
        )
    if version != API_VERSION:
        raise FieldError("apiVersion", f"must be {API_VERSION}, but is {_shown(version)}")


def _shown(value: object) -> str:
    return "missing" if value is None else f"{value!r:.100}"
