"""Allocation, the backlog and the waits over time, as an SVG that also stands alone."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle
from math import ceil, floor, log10

import numpy as np
from numpy.typing import NDArray

from moorage.whatif.html import as_html
from moorage.whatif.replay.results import Played, asked_by, wait_of

Series = NDArray[np.float64]

POINTS = 120
WIDTH, LEFT, RIGHT, PANEL, GAP, LINE = 900, 56, 24, 130, 56, 18
_COLOURS = (
    "#d55e00",
    "#0072b2",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
)  # Told apart by the colour-blind.
_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def as_svg(played: Sequence[Played]) -> str:
    edges = _edges(played)
    resource = next(iter(played[0].run.summary.allocation), "cpu")
    waits = [_waits(each, edges) for each in played]
    unit, seconds = _unit_for(max(float(np.nanmax(each, initial=0)) for each in waits))
    panels = {
        f"Allocation of {resource}, in percent": [_allocation(each, resource, edges) for each in played],
        "Backlog, in jobs that wait": [_mean_level(_waiting(each, edges[-1]), edges) for each in played],
        f"Mean wait of the jobs submitted then, in {unit}": [each / seconds for each in waits],
    }
    top = LINE * len(played) + 40
    height = top + len(panels) * (PANEL + GAP) - 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img" '
        f'font-family="system-ui, sans-serif" font-size="12" fill="#1c2430" style="max-width:{WIDTH}px">',
        "<title>Allocation, backlog and waits over time</title>",
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        *_legend([each.run.config for each in played]),
    ]
    for at, (title, lines) in enumerate(panels.items()):
        parts += _panel(title, lines, top + at * (PANEL + GAP), float(edges[-1] - edges[0]))
    caption = f"{_unit_for(float(edges[-1] - edges[0]))[0]} since the first submission"
    return "\n".join([*parts, _text(WIDTH / 2, height - 10, caption, "middle"), "</svg>"])


def _edges(played: Sequence[Played]) -> Series:
    """Up to the last submission or start, whichever is later."""
    histories = [history for each in played for history in each.histories]
    first, spells = min(each.job.submit for each in histories), [s for each in histories for s in each.spells]
    last = max([each.job.submit for each in histories] + [each.start for each in spells])
    if last == first:
        last = max([first + 1, *(each.end for each in spells)])
    return np.linspace(first, last, POINTS + 1)


def _allocation(played: Played, resource: str, edges: Series) -> Series:
    percent = 100 / (played.capacity[resource] or np.inf)
    spans = (
        (spell.start, spell.end, percent * asked_by(each.job, resource))
        for each in played.histories
        for spell in each.spells
    )
    return _mean_level(spans, edges)


def _waiting(played: Played, end: float) -> Iterator[tuple[float, float, float]]:
    for each in played.histories:
        since = [each.job.submit, *(spell.end for spell in each.spells if spell.evicted)]
        until = [*(spell.start for spell in each.spells), end]
        yield from ((one, other, 1) for one, other in zip(since, until, strict=False))


def _mean_level(spans: Iterable[tuple[float, float, float]], edges: Series) -> Series:
    """Each span adds its amount from its start to its end."""
    starts, ends, amounts = np.array([*spans, (edges[0], edges[0], 0)], float).T
    areas = [(amounts * (np.clip(edge, starts, ends) - starts)).sum() for edge in edges]
    return np.asarray(np.diff(areas) / np.diff(edges), float)


def _waits(played: Played, edges: Series) -> Series:
    """NaN where none was submitted."""
    submits = [each.job.submit for each in played.histories if each.spells]
    waits = [wait for each in played.histories if (wait := wait_of(each)) is not None]
    jobs, total = np.histogram(submits, edges)[0], np.histogram(submits, edges, weights=waits)[0]
    return np.where(jobs > 0, total / np.maximum(jobs, 1), np.nan)


def _legend(names: Sequence[str]) -> Iterator[str]:
    for at, (name, colour) in enumerate(zip(names, cycle(_COLOURS)), 1):
        yield f'<rect x="{LEFT}" y="{at * LINE - 2}" width="18" height="4" fill="{colour}"/>'
        yield _text(LEFT + 24, at * LINE + 4, name)


def _panel(title: str, lines: Sequence[Series], top: int, seconds: float) -> Iterator[str]:
    highest = round(max(float(np.nanmax(each, initial=0)) for each in lines), 6) or 1
    step, width, bottom = _round_step(highest / 5), WIDTH - LEFT - RIGHT, top + PANEL
    steps = ceil(highest / step)
    yield f'<g font-weight="600">{_text(LEFT, top - 10, title)}</g>'
    for at in range(steps + 1):
        y = bottom - PANEL * at / steps
        yield f'<path d="M{LEFT} {y:.1f}h{width}" stroke="#dde2e9"/>'
        yield _text(LEFT - 8, y + 4, f"{at * step:,g}", "end")
    length = seconds / _unit_for(seconds)[1]
    for tick in np.arange(0, length * 1.0001, _round_step(length / 10)):
        yield _text(LEFT + width * float(tick) / length, bottom + 16, f"{tick:g}", "middle")
    for values, colour in zip(lines, cycle(_COLOURS)):
        points = " ".join(
            f"{LEFT + width * (at + 0.5) / POINTS:.1f},{bottom - PANEL * value / (steps * step):.1f}"
            for at, value in enumerate(values)
            if not np.isnan(value)
        )
        # The first point is given twice, so that a lone one shows as a dot.
        yield (
            f'<polyline points="{points.partition(" ")[0]} {points}" fill="none" stroke="{colour}" '
            'stroke-width="1.8" stroke-linecap="round" stroke-linejoin="round"/>'
        )


def _round_step(least: float) -> float:
    power = 10.0 ** floor(log10(least))
    return next(each * power for each in (1, 2, 5, 10) if each * power >= least)


def _unit_for(seconds: float) -> tuple[str, int]:
    return next((each for each in _UNITS if seconds >= 3 * each[1]), _UNITS[-1])


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{as_html(text)}</text>'
