"""Finds and merges kubeconfig files as kubectl does.

The Python client's loader lets the last file choose the context, ranks a user's fields otherwise, drops those
that it does not know, such as `as`, and quotes whole entries, tokens and all, in its errors.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import yaml
from yaml.composer import Composer

from moorage.kube.entries import Cluster, Context, User

E = TypeVar("E", Cluster, Context, User)

SECTIONS = ("clusters", "contexts", "users")
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class CredentialsError(Exception):
    """No usable credentials. The text names the file and the cause, and holds no secret."""


class Chosen(NamedTuple):
    context: str
    cluster: Cluster
    user: User


class _Entry(NamedTuple):
    file: Path
    fields: dict[str, Any]


_Named = dict[tuple[str, str], _Entry]  # By section and name.


class _Loader(Composer, yaml.CSafeLoader):
    """libyaml takes tabs where kubectl does. Its own composer would overflow the stack on deep nesting."""

    def __init__(self, stream: bytes) -> None:
        yaml.CSafeLoader.__init__(self, stream)
        Composer.__init__(self)


# To kubectl, a name that looks like a date is text.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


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


def choose(paths: Sequence[Path], context: str) -> Chosen:
    """The entries of `context`, or else of the current one. Raises CredentialsError or ValueError."""
    if not paths:
        return _in_cluster()
    current, named = _merge(paths)
    if not (context := context or current):
        raise ValueError("current-context is not set")
    names = _lookup(named, Context, context)
    user = _lookup(named, User, str(names.user)) if ("users", str(names.user)) in named else User()
    return Chosen(context, _lookup(named, Cluster, str(names.cluster)), user)


def default_namespace(given: Path | None) -> str:
    """The one that kubectl would use."""
    current, named = _merge(find(given))
    context = _lookup(named, Context, current) if ("contexts", current) in named else Context()
    return str(context.namespace or "default")


def _in_cluster() -> Chosen:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT")
    if not port:
        raise ValueError("$KUBERNETES_SERVICE_PORT is not set")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"))
    return Chosen("", cluster, User(token_file=str(SERVICE_ACCOUNT / "token")))


def _merge(paths: Sequence[Path]) -> tuple[str, _Named]:
    """The first file to set the current context, or to use a name, wins."""
    context = ""
    named: _Named = {}
    for path in paths:
        document = _read(path)
        context = context or document.get("current-context") or ""
        if isinstance(context, dict | list):
            raise CredentialsError(f"kubeconfig {path}: current-context: expected a name")
        for section in SECTIONS:
            for entry in _entries(path, document, section):
                named.setdefault((section, str(entry["name"])), _Entry(path, entry))
    return str(context), named


def _lookup(named: _Named, kind: type[E], name: str) -> E:
    key = kind.__name__.lower()
    if (f"{key}s", name) not in named:
        raise ValueError(f"{key}s has no entry with the name {name or repr(name)}")
    file, fields = named[f"{key}s", name]
    if key not in fields:
        raise CredentialsError(f"kubeconfig {file}: expected the key {key} in {key}s[{name}]")
    try:
        entry = msgspec.convert(_without_nulls(fields[key] or {}), kind)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$", f"`{key}")
        raise CredentialsError(f"kubeconfig {file}: {key}s[{name}]: {problem}") from None
    if not isinstance(entry, Context):
        entry.anchor(file.absolute().parent)
    return entry


def _without_nulls(fields: object, depth: int = 3) -> object:
    """A null is as good as no field. Lists stay as they are, since an extension is handed on whole."""
    if not isinstance(fields, dict) or not depth:
        return fields
    return {name: _without_nulls(value, depth - 1) for name, value in fields.items() if value is not None}


def _read(path: Path) -> dict[str, Any]:
    try:
        document = next(yaml.load_all(path.read_bytes(), _Loader), None)  # kubectl reads no further.
    except OSError as error:
        raise CredentialsError(f"kubeconfig {path}: {error.strerror}") from None
    except yaml.reader.ReaderError:
        raise CredentialsError(f"kubeconfig {path}: not UTF-8 text, or has control characters") from None
    except yaml.MarkedYAMLError as error:  # Its own text would quote the line.
        if "nesting depth" in str(error.problem):  # Some builds of libyaml have a limit of their own.
            raise CredentialsError(f"kubeconfig {path}: values are nested too deeply") from None
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise CredentialsError(f"kubeconfig {path}: line {line}: not valid YAML: {error.problem}") from None
    except RecursionError:
        raise CredentialsError(f"kubeconfig {path}: values are nested too deeply") from None
    except ValueError:  # Such as `!!int many`. Its text could quote a secret.
        raise CredentialsError(f"kubeconfig {path}: not valid YAML: a number cannot be read") from None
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
