"""The parts of a self-contained page with no script. All text passes through `as_html`."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from moorage.model.text import printable

MAX_ROWS = 500


def document(command: str, heading: str, body: Iterable[str]) -> str:
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>moorage {command}</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        f"<style>{files(__package__).joinpath('page.css').read_text()}</style>",
        f"<small>moorage {command}</small><h1>{as_html(heading)}</h1>",
        *body,
        "</html>",
    ]
    return "\n".join(parts)


def as_html(text: str) -> str:
    return escape(printable(text))


def cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{as_html(each)}</{tag}>" for each in texts)


def bullets(title: str, lines: Sequence[str], style: str = "") -> Iterator[str]:
    if lines:
        rest = [f"and {len(lines) - 20:,} more, which -o json lists"] if len(lines) > 20 else []
        yield f'<h2>{title}</h2><ul class="{style}">{cells("li", [*lines[:20], *rest])}</ul>'


def table(title: str, head: list[str], rows: list[list[str]], style: str = "") -> Iterator[str]:
    if not rows:
        return
    cut = f" <small>the first {MAX_ROWS} of {len(rows):,}</small>" if len(rows) > MAX_ROWS else ""
    yield f'<h2>{title}{cut}</h2><div class="scroll"><table class="{style}"><tr>{cells("th", head)}</tr>'
    yield from (f"<tr>{cells('td', row)}</tr>" for row in rows[:MAX_ROWS])
    yield "</table></div>"
