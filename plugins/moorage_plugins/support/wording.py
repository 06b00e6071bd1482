"""How the built-in plugins put selectors and domains into words."""

from collections.abc import Iterable, Sequence

from moorage import Node, NodeSelector, Requirement
from moorage_plugins.support.common import HOST

MAX_LISTED = 4


def requirement_text(each: Requirement) -> str:
    """As kubectl's --selector writes it."""
    match each.operator, each.values:
        case "Exists", _:
            return each.key
        case "DoesNotExist", _:
            return f"!{each.key}"
        case "In" | "NotIn" | "Gt" | "Lt", (value,):
            sign = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[each.operator]
            return f"{each.key}{sign}{value}"
    return f"{each.key} {each.operator.lower()} ({listed(each.values, ',')})"


def selector_text(selector: NodeSelector) -> str:
    terms = ((*term.match_expressions, *term.match_fields) for term in selector.terms[: MAX_LISTED + 1])
    return listed([all_of(term) for term in terms], " or ")


def all_of(requirements: Iterable[Requirement]) -> str:
    return listed([requirement_text(each) for each in requirements], ",")


def listed(parts: Sequence[str], joint: str) -> str:
    return joint.join([*parts[:MAX_LISTED], *["..."] * (len(parts) > MAX_LISTED)])


def domain_text(node: Node, key: str) -> str:
    """As in "zone b" and "node n1"."""
    if key == HOST:
        return f"node {node.name}"
    noun = key.rpartition("/")[2]
    return f"{noun} {node.labels[key]}" if key in node.labels else f"the nodes with no {noun}"


def count_text(node: Node, key: str, members: float, of_revision: bool) -> str:
    noun = "member" if round(members) == 1 else "members"
    return f"{members:.0f} {noun}{' of its revision' * of_revision} in {domain_text(node, key)}"
