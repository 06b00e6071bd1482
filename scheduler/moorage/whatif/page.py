"""One self-contained page, with no script. All text passes through `_text`."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from moorage.model.text import printable
from moorage.whatif.outcome import Outcome
from moorage.whatif.outcome_text import evictions, groups_at_risk, spread_row, verdict, who
from moorage.whatif.overview import GroupSpread, NodeFill, Overview
from moorage.whatif.wording import counted

MAX_NODE_ROWS = 60  # With more nodes, each is a tile.
MAX_ROWS = 500
MAX_ZONE_COLUMNS = 8
_STEPS = (0.25, 0.5, 0.75, 0.9)
_LEGEND = ("under 25%", "25% to 50%", "50% to 75%", "75% to 90%", "90% and over")
_NAMES = {"cpu": "CPU", "memory": "memory", "pods": "pods"}


def as_page(outcome: Outcome, overview: Overview) -> str:
    first, *more = verdict(outcome)
    pending = [[who(pods), pods[0].message] for pods in outcome.pending_by_cause()]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>moorage simulate</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        f"<style>{files(__package__).joinpath('page.css').read_text()}</style>",
        f"<small>moorage simulate</small><h1>{_text(first)}</h1>",
        *(f"<p>{_text(line)}</p>" for line in more),
        *_list("Groups at risk", groups_at_risk(outcome), "bad"),
        *_table("Pending", ["pods", "why"], pending),
        *_table(
            "Spread", ["workload", "pods in each domain"], [spread_row(each) for each in outcome.spreads]
        ),
        *_zones(overview.zones),
        *_spreads(overview),
        *_table("Evicted", ["pod"], [[line] for line in evictions(outcome)]),
        *_list("Notes", outcome.notes),
        "</html>",
    ]
    return "\n".join(parts)


def _text(text: str) -> str:
    return escape(printable(text))


def _cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{_text(each)}</{tag}>" for each in texts)


def _list(title: str, lines: Sequence[str], style: str = "") -> Iterator[str]:
    if lines:
        rest = [f"and {len(lines) - 20:,} more, which -o json lists"] if len(lines) > 20 else []
        yield f'<h2>{title}</h2><ul class="{style}">{_cells("li", [*lines[:20], *rest])}</ul>'


def _table(title: str, head: list[str], rows: list[list[str]], style: str = "") -> Iterator[str]:
    if not rows:
        return
    cut = f" <small>the first {MAX_ROWS} of {len(rows):,}</small>" if len(rows) > MAX_ROWS else ""
    yield f'<h2>{title}{cut}</h2><div class="scroll"><table class="{style}"><tr>{_cells("th", head)}</tr>'
    yield from (f"<tr>{_cells('td', row)}</tr>" for row in rows[:MAX_ROWS])
    yield "</table></div>"


def _zones(zones: dict[str, list[NodeFill]]) -> Iterator[str]:
    total = sum(map(len, zones.values()))
    legend = "".join(f'<i class="f{step}"></i>{label}' for step, label in enumerate(_LEGEND))
    tiled = total > MAX_NODE_ROWS
    how = (
        "A tile is a node, coloured by its fullest resource; point at it for figures."
        if tiled
        else "Requested:"
    )
    yield f'<h2>{counted(total, "node")}</h2><p class="legend dim">{how}{legend}</p><div class="zones">'
    for name, nodes in zones.items():
        yield f'<section class="zone"><h3>{_text(name)}</h3><small>{_text(_zone_summary(nodes))}</small>'
        yield from _tiles(nodes) if tiled else _node_rows(nodes)
        yield "</section>"
    yield "</div>"


def _zone_summary(nodes: list[NodeFill]) -> str:
    allocatable: Counter[str] = Counter()
    requested: Counter[str] = Counter()
    for node in nodes:
        allocatable.update(node.allocatable)
        requested.update(node.requested)
    whole = NodeFill("", allocatable, requested, sum(node.new_pods for node in nodes))
    lost = sum(node.lost for node in nodes)
    return " · ".join(
        filter(None, [counted(len(nodes), "node"), f"{lost:,} lost" if lost else "", _figures(whole)])
    )


def _figures(node: NodeFill) -> str:
    used = [name for name in node.allocatable if name in ("cpu", "memory") or node.requested.get(name)]
    used = [name for name in used if name != "pods" or node.share(name) >= 0.5]  # Seldom the limit.
    shares = [f"{_NAMES.get(name, name)} {node.share(name):.0%}" for name in used]
    return " · ".join([*shares, *([counted(node.new_pods, "new pod")] if node.new_pods else [])])


def _tiles(nodes: list[NodeFill]) -> Iterator[str]:
    yield '<div class="tiles">'
    for node in sorted(nodes, key=lambda node: (node.lost, -node.fullest, node.name)):
        title = f"{node.name}{' (cordoned)' * node.cordoned}: {'lost' if node.lost else _figures(node)}"
        yield f'<i class="{"lost" if node.lost else _shade(node.fullest)}" title="{_text(title)}"></i>'
    yield "</div>"


def _node_rows(nodes: list[NodeFill]) -> Iterator[str]:
    others = sorted(
        {name for node in nodes for name, amount in node.requested.items() if amount} - _NAMES.keys()
    )
    resources = ["cpu", "memory", *others[:2]]
    yield f"<table><tr>{_cells('th', ['node', *(_NAMES.get(each, each) for each in resources), 'pods'])}</tr>"
    for node in sorted(nodes, key=lambda node: node.name):
        name = _text(node.name) + " <small>cordoned</small>" * node.cordoned
        if node.lost:
            yield f'<tr><td>{name}</td><td class="bad">lost</td></tr>'
            continue
        new = f" <small>({node.new_pods} new)</small>" if node.new_pods else ""
        bars = "".join(_bar(node.share(each)) for each in resources)
        yield f"<tr><td>{name}</td>{bars}<td>{node.requested.get('pods', 0)}{new}</td></tr>"
    yield "</table>"


def _bar(share: float) -> str:
    bar = f'<b class="{_shade(share)}" style="width:{min(share, 1):.0%}"></b>'
    return f'<td><small>{share:.0%}</small><div class="bar">{bar}</div></td>'


def _shade(share: float) -> str:
    return f"f{bisect_right(_STEPS, share)}"


def _spreads(overview: Overview) -> Iterator[str]:
    zones = list(overview.zones)[:MAX_ZONE_COLUMNS]
    cut = len(overview.zones) > len(zones)
    head = ["workload", "pods", "new", "Pending", *zones, *["other zones"] * cut, "nodes", "most on a node"]
    return _table("Workloads", head, [_spread_row(each, zones, cut) for each in overview.spreads], "counts")


def _spread_row(spread: GroupSpread, zones: list[str], cut: bool) -> list[str]:
    placed, in_zones = spread.by_zone.total(), [spread.by_zone[zone] for zone in zones]
    counts = [placed + spread.pending, spread.new, spread.pending, *in_zones, *[placed - sum(in_zones)] * cut]
    counts += [len(spread.by_node), max(spread.by_node.values(), default=0)]
    name = f"{spread.group.namespace}/{str(spread.group).strip()}"
    return [name, *(f"{count:,}" if count else "·" for count in counts)]
