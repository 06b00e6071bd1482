"""The page of `simulate --html`."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator

from moorage.whatif.html import as_html, bullets, cells, document, table
from moorage.whatif.outcome import Outcome
from moorage.whatif.outcome_text import evictions, groups_at_risk, spread_row, troubles, verdict, who
from moorage.whatif.overview import GroupSpread, NodeFill, Overview
from moorage.whatif.wording import counted

MAX_NODE_ROWS = 60  # With more nodes, each is a tile.
MAX_ZONE_COLUMNS = 8
_STEPS = (0.25, 0.5, 0.75, 0.9)
_LEGEND = ("under 25%", "25% to 50%", "50% to 75%", "75% to 90%", "90% and over")
_NAMES = {"cpu": "CPU", "memory": "memory", "pods": "pods"}


def as_page(outcome: Outcome, overview: Overview) -> str:
    first, *more = verdict(outcome)
    pending = [[who(pods), pods[0].message] for pods in outcome.pending_by_cause()]
    parts = [
        *(f"<p>{as_html(line)}</p>" for line in more),
        *bullets("Groups at risk", groups_at_risk(outcome), "bad"),
        *(part for title, lines in troubles(outcome) for part in bullets(title, lines, "bad")),
        *table("Pending", ["pods", "why"], pending),
        *table("Spread", ["workload", "pods in each domain"], [spread_row(each) for each in outcome.spreads]),
        *zone_cards(overview.zones),
        *_spreads(overview),
        *table("Evicted", ["pod"], [[line] for line in evictions(outcome)]),
        *bullets("Notes", outcome.notes),
    ]
    return document("simulate", first, parts)


def zone_cards(zones: dict[str, list[NodeFill]]) -> Iterator[str]:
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
        yield f'<section class="zone"><h3>{as_html(name)}</h3><small>{as_html(_zone_summary(nodes))}</small>'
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
        yield f'<i class="{"lost" if node.lost else _shade(node.fullest)}" title="{as_html(title)}"></i>'
    yield "</div>"


def _node_rows(nodes: list[NodeFill]) -> Iterator[str]:
    others = sorted(
        {name for node in nodes for name, amount in node.requested.items() if amount} - _NAMES.keys()
    )
    resources = ["cpu", "memory", *others[:2]]
    yield f"<table><tr>{cells('th', ['node', *(_NAMES.get(each, each) for each in resources), 'pods'])}</tr>"
    for node in sorted(nodes, key=lambda node: node.name):
        name = as_html(node.name) + " <small>cordoned</small>" * node.cordoned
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
    return table("Workloads", head, [_spread_row(each, zones, cut) for each in overview.spreads], "counts")


def _spread_row(spread: GroupSpread, zones: list[str], cut: bool) -> list[str]:
    placed, in_zones = spread.by_zone.total(), [spread.by_zone[zone] for zone in zones]
    counts = [placed + spread.pending, spread.new, spread.pending, *in_zones, *[placed - sum(in_zones)] * cut]
    counts += [len(spread.by_node), max(spread.by_node.values(), default=0)]
    name = f"{spread.group.namespace}/{str(spread.group).strip()}"
    return [name, *(f"{count:,}" if count else "·" for count in counts)]
