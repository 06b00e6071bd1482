"""How figures and names are put for people."""

from collections.abc import Iterable, Sequence

from moorage.model.text import printable


def paragraphs(sections: Iterable[Iterable[str]]) -> str:
    """Each section is some lines, or none."""
    return "\n\n".join(filter(None, ("\n".join(map(printable, lines)) for lines in sections)))


def amount(resource: str, value: int) -> str:
    """As in "300m of CPU", "1.5Gi of memory" and "2 nvidia.com/gpu"."""
    if resource == "cpu":
        return f"{value}m of CPU" if value % 1000 else f"{value // 1000} CPU"
    if resource not in ("memory", "ephemeral-storage") and not resource.startswith("hugepages-"):
        return f"{value} {resource}"
    for power, unit in reversed(list(enumerate(("Ki", "Mi", "Gi", "Ti"), 1))):
        if value >= 1024**power:
            return f"{-(-value * 10 // 1024**power) / 10:g}{unit} of {resource}"
    return f"{value} bytes of {resource}"


def some(names: Sequence[str], most: int = 3) -> str:
    """As in "a, b, c and 12 more"."""
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def counted(count: int, noun: str) -> str:
    """As in "1 pod" and "5,000 pods"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(seconds: float) -> str:
    """As in "45s", "12.5m", "3.2h" and "28.0d"."""
    for unit, length, least in (("d", 86_400, 4), ("h", 3600, 1), ("m", 60, 1)):
        if seconds >= least * length:
            return f"{seconds / length:,.1f}{unit}"
    return f"{seconds:.0f}s"
