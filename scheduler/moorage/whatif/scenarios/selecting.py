"""The nodes that a flag's selector means."""

from collections.abc import Collection

from moorage.model.label_query import parse_selector
from moorage.model.node import Node
from moorage.whatif.inputs.manifest import InputError
from moorage.whatif.wording import some


def selected_nodes(flag: str, text: str, nodes: Collection[Node]) -> list[Node]:
    try:
        selector = parse_selector(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
    if not selector.requirements:
        raise InputError(f"{flag}: the selector is empty")
    if found := [node for node in nodes if selector.matches(node.labels)]:
        return found
    hint = _hint(selector.requirements[0].key, nodes)
    if any(node.name == text for node in nodes):
        hint = f"for one node, write kubernetes.io/hostname={text}"
    raise InputError(f"{flag}: no node matches {text!r}: {hint}")


def domains_of(flag: str, key: str, nodes: Collection[Node]) -> dict[str, list[Node]]:
    domains: dict[str, list[Node]] = {}
    for node in nodes:
        if key in node.labels:
            domains.setdefault(node.labels[key], []).append(node)
    if not domains:
        raise InputError(f"{flag}: {_hint(key, nodes)}")
    return dict(sorted(domains.items()))


def _hint(key: str, nodes: Collection[Node]) -> str:
    if values := sorted({node.labels[key] for node in nodes if key in node.labels}):
        return f"{key} is one of {some(values, 6)}"
    similar = sorted({each for node in nodes for each in node.labels if key in each})
    return f"no node has the label {key}" + (f"; did you mean {similar[0]}?" if similar else "")
