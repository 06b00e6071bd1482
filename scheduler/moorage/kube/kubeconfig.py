"""Finds and merges kubeconfig files as kubectl does.

The library's own merging lets the last file choose the context, passes over a file that is missing, and
quotes whole entries, tokens and all, in its errors.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from kubernetes_asyncio.config.kube_config import ConfigNode

SECTIONS = ("clusters", "contexts", "users")


class CredentialsError(Exception):
    """No usable credentials. The text names the file and the cause, and holds no secret."""


def find(given: Path | None) -> list[Path]:
    """The files to read. None at all stands for the pod's own service account."""
    if given is not None:
        return [given]
    if listed := [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]:
        return [path for path in listed if path.exists()] or listed
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        return []
    if (default := Path.home() / ".kube" / "config").exists():
        return [default]
    raise CredentialsError(
        f"no kubeconfig: pass --kubeconfig, set $KUBECONFIG, create {default}, or run inside a cluster"
    )


def merge(paths: Sequence[Path]) -> dict[str, Any]:
    """The first file to set the current context, or to use a name, wins."""
    context = ""
    named: dict[str, dict[str, ConfigNode]] = {section: {} for section in SECTIONS}
    for path in paths:
        document = _read(path)
        context = context or document.get("current-context") or ""
        if isinstance(context, dict | list):
            raise CredentialsError(f"kubeconfig {path}: current-context: expected a name")
        for section in SECTIONS:
            for entry in _entries(path, document, section):
                node = ConfigNode(f"{section}[{entry['name']}]", entry, str(path))
                named[section].setdefault(str(entry["name"]), node)
    return {"current-context": context, **{section: list(named[section].values()) for section in SECTIONS}}


def default_namespace(given: Path | None) -> str:
    """The one that kubectl would use."""
    merged = merge(find(given))
    current: dict[str, Any] = next(
        (each.value for each in merged["contexts"] if each["name"] == merged["current-context"]), {}
    )
    context = current.get("context")
    return str(context.get("namespace") or "default") if isinstance(context, dict) else "default"


def _read(path: Path) -> dict[str, Any]:
    try:
        document = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise CredentialsError(f"kubeconfig {path}: {error.strerror}") from None
    except yaml.reader.ReaderError:
        raise CredentialsError(f"kubeconfig {path}: not UTF-8 text, or has control characters") from None
    except yaml.MarkedYAMLError as error:  # Its own text would quote the line.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise CredentialsError(f"kubeconfig {path}: line {line}: not valid YAML: {error.problem}") from None
    except RecursionError:
        raise CredentialsError(f"kubeconfig {path}: values are nested too deeply") from None
    except ValueError:  # Such as a date that does not exist. Its text could quote a secret.
        raise CredentialsError(
            f"kubeconfig {path}: not valid YAML: a number or a date cannot be read"
        ) from None
    if not isinstance(document, dict | None):
        raise CredentialsError(f"kubeconfig {path}: expected a mapping with clusters, contexts and users")
    return document or {}


def _entries(path: Path, document: dict[str, Any], section: str) -> list[dict[str, Any]]:
    entries = document.get(section) or []
    if not isinstance(entries, list) or not all(map(_has_name, entries)):
        raise CredentialsError(f"kubeconfig {path}: {section}: expected a list of entries that have a name")
    return entries


def _has_name(entry: object) -> bool:
    return isinstance(entry, dict) and not isinstance(entry.get("name", []), dict | list)
