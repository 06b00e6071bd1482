"""A report for people: as text that begins with the count and the worst, and as a page."""

from collections import Counter
from collections.abc import Iterator

from moorage.whatif.audit.report import ListedFinding, Report
from moorage.whatif.html import as_html, bullets, document
from moorage.whatif.wording import counted, paragraphs

MAX_OF_A_KIND, MAX_CRITICAL = 5, 30  # In the text.
MAX_MOVES = 4
MAX_CARDS, MAX_DOMAINS, MAX_DOTS = 200, 12, 60  # On the page.
_LEGEND = (
    '<p class="legend dim">Each domain has a box for each node:<i class="pod"></i>a pod'
    '<i class="pod leaves"></i>to be moved<i class="pod comes"></i>where to</p>'
)


def headline(report: Report) -> str:
    by_severity = Counter(each.severity for each in report.findings)
    scope = f"{counted(report.workloads, 'workload')} on {counted(report.nodes, 'node')}"
    scope += f" in {counted(report.zones, 'zone')}"
    if not report.findings:
        return f"Nothing is at risk among {scope}."
    return f"{by_severity['critical']:,} critical and {counted(by_severity['warning'], 'warning')}, among {scope}."


def as_text(report: Report) -> str:
    sections = [[headline(report)]]
    for (kind, severity), findings in _by_kind(report).items():
        most = MAX_CRITICAL if severity == "critical" else MAX_OF_A_KIND
        lines = [
            f"{severity.upper()} {kind} ({len(findings):,})",
            *(line for each in findings[:most] for line in _lines(each)),
        ]
        if len(findings) > most:
            lines.append(f"  and {len(findings) - most:,} more: narrow it with -n, or use -o json")
        sections.append(lines)
    return paragraphs([*sections, [f"Note: {note}" for note in report.notes]])


def _by_kind(report: Report) -> dict[tuple[str, str], list[ListedFinding]]:
    found: dict[tuple[str, str], list[ListedFinding]] = {}
    for each in report.findings:
        found.setdefault((each.kind, each.severity), []).append(each)
    return found


def _lines(finding: ListedFinding) -> Iterator[str]:
    yield f"  {finding.namespace}/{finding.workload}: {finding.message}"
    yield from (f"      {line}" for line in _moves(finding))


def _moves(finding: ListedFinding) -> Iterator[str]:
    for move in finding.moves[:MAX_MOVES]:
        yield f"move {move.pod.partition('/')[2]} from {move.origin} to {move.to}"
    if len(finding.moves) > MAX_MOVES:
        yield f"and {len(finding.moves) - MAX_MOVES:,} more"


def as_page(report: Report) -> str:
    body, kinds = list[str](), _by_kind(report)
    for (kind, severity), findings in kinds.items():
        shown = findings[: max(MAX_CARDS // len(kinds), 1)]
        cut = f", of which the first {len(shown)} are shown" if len(shown) < len(findings) else ""
        body.append(
            f'<h2 class="{severity}">{as_html(kind)} <small>{severity} · {len(findings):,}{cut}</small></h2>'
        )
        body += map(_card, shown)
    return document("audit", headline(report), [_LEGEND * bool(body), *body, *bullets("Notes", report.notes)])


def _card(finding: ListedFinding) -> str:
    moves = "".join(f"<br><small>{as_html(line)}</small>" for line in _moves(finding))
    title, domains = f"{finding.namespace}/{finding.workload}", list(finding.members.items())
    rest = f"<small>and {len(domains) - MAX_DOMAINS:,} more</small>" if len(domains) > MAX_DOMAINS else ""
    return (
        f'<section class="finding {finding.severity}"><div><h3>{as_html(title)}</h3>'
        f'{as_html(finding.message)}{moves}</div><div class="domains">'
        f"{''.join(_domain(finding, *each) for each in domains[:MAX_DOMAINS])}{rest}</div></section>"
    )


def _domain(finding: ListedFinding, name: str, nodes: dict[str, list[str]]) -> str:
    leaving, coming = (
        {each.pod.partition("/")[2] for each in finding.moves},
        Counter(each.to for each in finding.moves),
    )
    boxes, room = [], MAX_DOTS
    for node, pods in nodes.items():
        dots = [
            f'<i class="pod{" leaves" * (pod in leaving)}" title="{as_html(f"{pod} on {node}")}"></i>'
            for pod in pods
        ]
        dots += [f'<i class="pod comes" title="{as_html(node)}"></i>'] * coming[node]
        boxes += [f'<span class="node">{"".join(dots[:room])}</span>'] * (room > 0)
        room = max(room - len(dots), 0)
    count = sum(map(len, nodes.values()))
    return f'<div class="domain"><small>{as_html(name)} · {count:,}</small><br>{"".join(boxes)}</div>'
