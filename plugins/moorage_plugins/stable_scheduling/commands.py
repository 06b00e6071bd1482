"""`moorage stable`: showing and changing the remembered nodes, while the scheduler runs or not."""

import json
import re
import time
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import typer

from moorage import ApiError, Connection, Object, Pod, Terminal
from moorage_plugins.stable_scheduling.node_records import (
    VERSION,
    Content,
    Entry,
    Record,
    Unreadable,
    is_record,
    read,
    record_name,
    write,
)

T = TypeVar("T", bound=Object)

CONFLICTS = 20
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")

app = typer.Typer(no_args_is_help=True, help="Show and change the nodes that stable pods return to.")

Kubeconfig = Annotated[Path | None, typer.Option(metavar="FILE", help="By default, as for kubectl.")]
Config = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="The scheduler's configuration, which says where the records are. "
        "By default they are in moorage-system if that exists, or else in kube-system.",
    ),
]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Of the pods.")]


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


@app.command("list")
def list_(
    context: typer.Context,
    namespace: Namespace = None,
    output: Annotated[Format, typer.Option("--output", "-o")] = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
) -> None:
    """Show the remembered nodes, by default of every namespace."""
    terminal: Terminal = context.obj

    async def work(cluster: Connection) -> None:
        nodes, _ = await _nodes(terminal, cluster, namespace)
        rows = [(*key.split("/"), node) for key, node in nodes.items()]
        if output is Format.JSON:
            terminal.show(
                json.dumps([dict(zip(("namespace", "pod", "node"), row, strict=True)) for row in rows])
            )
        elif not rows:
            terminal.show(f"The records in {cluster.namespace} remember no such node.", aside=True)
        else:
            rows.insert(0, ("NAMESPACE", "POD", "NODE"))
            first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
            for row in rows:
                terminal.show(f"{row[0]:{first}}   {row[1]:{second}}   {row[2]}")

    terminal.connect(work, kubeconfig, config)


@app.command()
def forget(
    context: typer.Context,
    pod: Annotated[str | None, typer.Argument(metavar="POD", help="Its name, or NAMESPACE/NAME.")] = None,
    node: Annotated[
        str | None, typer.Option("--node", metavar="NODE", help="All pods of this node instead.")
    ] = None,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
) -> None:
    """Let a pod go to any node the next time that it is placed. A running pod is not moved."""
    terminal: Terminal = context.obj
    if (pod is None) == (node is None):
        terminal.refuse("give either POD or --node NODE")

    async def work(cluster: Connection) -> None:
        if pod is None:
            nodes, _ = await _nodes(terminal, cluster, namespace)
            keys = [key for key, home in nodes.items() if home == (node or "").removeprefix("node/")]
        else:
            name = pod.removeprefix("pod/")
            keys = [name if "/" in name else f"{namespace or cluster.context_namespace}/{name}"]
            nodes, _ = await _nodes(terminal, cluster, keys[0].partition("/")[0])
            if keys[0] not in nodes:
                terminal.refuse(f"the records in {cluster.namespace} remember no node for pod {keys[0]}")
        await _store(
            terminal, cluster, {key: Entry(forgotten_pod=await _bound_uid(cluster, key)) for key in keys}
        )
        for key in keys:
            terminal.show(f"{key} is no longer tied to {nodes[key]}")
        if not keys:
            terminal.show(f"The records in {cluster.namespace} remember no pod on {node}.", aside=True)

    terminal.connect(work, kubeconfig, config)


@app.command()
def export(
    context: typer.Context, namespace: Namespace = None, kubeconfig: Kubeconfig = None, config: Config = None
) -> None:
    """Print one namespace's remembered nodes, for `import`. By default, that of the kubeconfig's context."""
    terminal: Terminal = context.obj

    async def work(cluster: Connection) -> None:
        of = namespace or cluster.context_namespace
        nodes, damaged = await _nodes(terminal, cluster, of)
        if damaged:
            terminal.refuse(f"nothing is exported, since ConfigMap {damaged[0]} may be of namespace {of}")
        if not nodes:
            terminal.show(
                f"The records in {cluster.namespace} remember no node in namespace {of}.", aside=True
            )
        content = Content(VERSION, of, {key.partition("/")[2]: node for key, node in nodes.items()})
        for line in json.dumps(msgspec.to_builtins(content), indent=2).splitlines():
            terminal.show(line)

    terminal.connect(work, kubeconfig, config)


@app.command("import")
def import_(
    context: typer.Context,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="What `export` printed, or - for standard input.")
    ],
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
) -> None:
    """Remember the nodes in the file, by default for the namespace that it names. A running pod keeps its own."""
    terminal: Terminal = context.obj
    entries = _read_export(terminal, file, namespace)

    async def work(cluster: Connection) -> None:
        await _store(terminal, cluster, entries)
        terminal.show(f"The records in {cluster.namespace} now remember these {len(entries)} nodes.")

    terminal.connect(work, kubeconfig, config)


def _read_export(terminal: Terminal, file: Path, namespace: str | None) -> dict[str, Entry]:
    entries, now = dict[str, Entry](), int(time.time())
    for document in terminal.read(file) or terminal.refuse(f"{file}: is empty"):
        try:
            content = msgspec.convert(document, Content)
        except msgspec.ValidationError as error:
            terminal.refuse(f"{file}: is not what `moorage stable export` prints: {error}")
        if content.version != VERSION:
            terminal.refuse(
                f"{file}: is of version {content.version}, and this release reads version {VERSION}"
            )
        into = namespace or content.namespace
        for name in (into, *content.nodes, *content.nodes.values()):
            if not _NAME.fullmatch(name) or (name == into and "." in name):
                terminal.refuse(f"{file}: {name[:80]!a} is not the name of a namespace, a pod or a node")
        entries |= {f"{into}/{pod}": Entry(node=node, imported_at=now) for pod, node in content.nodes.items()}
    return entries


async def _nodes(
    terminal: Terminal, cluster: Connection, namespace: str | None
) -> tuple[dict[str, str], list[str]]:
    """Each node by its pod's key, and the keys of the unreadable records that may be of that namespace."""
    nodes, damaged = dict[str, str](), []
    stem = record_name(f"{namespace}/").rpartition("-")[0].rstrip("-") if namespace else ""
    for record in filter(is_record, await cluster.all(Record, cluster.namespace)):
        try:
            nodes |= {key: entry.node for key, entry in read(record).items() if entry.node}
        except Unreadable as error:
            if record.name.startswith(stem):
                terminal.show(f"ConfigMap {record.key} {error}", aside=True)
                damaged.append(record.key)
    return {key: nodes[key] for key in sorted(nodes) if namespace in (None, key.partition("/")[0])}, damaged


async def _bound_uid(cluster: Connection, key: str) -> str:
    """The scheduler would otherwise record a running pod again at once."""
    pod = await _get(cluster, Pod, key)
    return pod.uid if pod and pod.node_name else ""


async def _store(terminal: Terminal, cluster: Connection, entries: Mapping[str, Entry]) -> None:
    by_record: dict[str, dict[str, Entry]] = {}
    for key, entry in entries.items():
        by_record.setdefault(record_name(key), {})[key] = entry
    for name, changes in by_record.items():
        for tries_left in reversed(range(CONFLICTS)):
            record = await _get(cluster, Record, f"{cluster.namespace}/{name}")
            try:
                await write(
                    cluster, cluster.namespace, name, record, (read(record) if record else {}) | changes
                )
                break
            except Unreadable as error:
                terminal.refuse(f"ConfigMap {cluster.namespace}/{name} {error}: mend or delete it first")
            except ApiError as error:
                if error.status != 409 or not tries_left:
                    raise


async def _get(cluster: Connection, kind: type[T], key: str) -> T | None:
    try:
        return await cluster.get(kind, key)
    except ApiError as error:
        if error.status != 404:
            raise
        return None
