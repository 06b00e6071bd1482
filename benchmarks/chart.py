"""`python -m benchmarks.chart` draws the manual's chart from its table of rates, so the figures stand once."""

from collections.abc import Iterator
from itertools import dropwhile, takewhile
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/operating/performance.md"
CHART = PAGE.with_suffix(".svg")
TITLE = "Pods bound a second"
SERIES = {"kube-scheduler": "#7a869a", "Moorage": "#1565c0", "Ceiling": "#cfd6e0"}
WIDTH, LEFT, TOP, LONGEST_BAR, BAR, GAP = 720, 90, 44, 570, 13, 12


def rates(page: str) -> dict[str, dict[str, int]]:
    """By workload, then by series."""
    lines = dropwhile(lambda line: not line.startswith(f"| {TITLE} |"), page.splitlines())
    head, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in takewhile(bool, lines))
    return {
        row[0]: {name: int(cell.replace(",", "")) for name in SERIES if (cell := row[head.index(name)])}
        for row in rows
    }


def chart(page: str) -> str:
    table = rates(page)
    height = TOP + sum(BAR * len(bars) + GAP for bars in table.values())
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
            ' font-family="sans-serif" font-size="12" fill="#1c2430">',
            f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
            f'<text x="{LEFT}" y="24" font-weight="bold" font-size="14">{TITLE}</text>',
            *_legend(),
            *_bars(table),
            "</svg>\n",
        ]
    )


def _legend() -> Iterator[str]:
    for number, (name, colour) in enumerate(SERIES.items()):
        x = 330 + 125 * number
        yield f'<rect x="{x}" y="14" width="12" height="12" fill="{colour}"/><text x="{x + 17}" y="24">{name}</text>'


def _bars(table: dict[str, dict[str, int]]) -> Iterator[str]:
    y, most = TOP, max(rate for bars in table.values() for rate in bars.values())
    for workload, bars in table.items():
        yield f'<text x="{LEFT - 10}" y="{y + BAR * len(bars) // 2 + 4}" text-anchor="end">{workload}</text>'
        for name, rate in bars.items():
            length = round(LONGEST_BAR * rate / most)
            yield f'<rect x="{LEFT}" y="{y}" width="{length}" height="{BAR - 1}" fill="{SERIES[name]}"/>'
            yield f'<text x="{LEFT + length + 5}" y="{y + BAR - 3}" font-size="11">{rate:,}</text>'
            y += BAR
        y += GAP


if __name__ == "__main__":
    CHART.write_text(chart(PAGE.read_text()))
