"""`python -m benchmarks.awkward`: whether one tenant's objects can hold up another's plain pod."""

import argparse
import math
import multiprocessing
import socket
import sys
from collections.abc import Callable, Container, Iterable

from benchmarks.awkward import in_daemon, in_engine
from benchmarks.awkward.case import Row, Setting
from benchmarks.awkward.costly import COSTLY
from benchmarks.awkward.in_engine import RATIOS
from benchmarks.awkward.obstacles import OBSTACLES
from benchmarks.report import markdown
from moorage.testing.control_plane import ApiError, ControlPlaneError

IN_DAEMON = OBSTACLES | COSTLY


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.awkward", description=__doc__)
    parser.add_argument("--engine", action="store_true", help="drive the engine alone, on 5,000 nodes")
    parser.add_argument("--cases", nargs="+", metavar="NAME", help="by default, all")
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies the numbers of nodes, pods and terms"
    )
    flags = parser.parse_args()
    known = [*COSTLY, *RATIOS] if flags.engine else list(IN_DAEMON)
    flags.cases = flags.cases or known
    if unknown := [name for name in flags.cases if name not in known]:
        parser.error(f"this mode has no case {unknown[0]}; choose from {', '.join(known)}")
    if not 0 < flags.scale < math.inf:
        parser.error("--scale must be positive")
    if sys.platform != "linux":
        parser.error("CPU time is read from /proc, so this needs Linux")
    return flags


def report(
    head: list[str], cases: Iterable[str], chosen: Container[str], run: Callable[[str], Row]
) -> list[str]:
    """Prints one table, and returns the misses. Progress goes to standard error."""
    rows: dict[str, Row] = {}
    for name in cases:
        if name in chosen:
            rows[name] = run(name)
            print(name, *rows[name].cells, *rows[name].misses, sep="  ", file=sys.stderr)
    if rows:
        print(markdown([["case", *head], *([name, *row.cells] for name, row in rows.items())]), end="\n\n")
    return [f"{name}: {miss}" for name, row in rows.items() for miss in row.misses]


def with_daemon(chosen: list[str], scale: float) -> list[str]:
    def run(name: str) -> Row:
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as silent:
            case = IN_DAEMON[name](Setting(scale, silent_port=silent.getsockname()[1]))
            try:
                return in_daemon.run(case)
            except (ApiError, ControlPlaneError) as error:
                return Row(["-"] * len(in_daemon.HEAD), [f"could not be run: {error}"])

    return report(in_daemon.HEAD, IN_DAEMON, chosen, run)


def with_engine(chosen: list[str], scale: float) -> list[str]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:

        def run(name: str) -> Row:
            return fresh.apply(in_engine.run, [name, Setting(scale, nodes=in_engine.NODES)])

        return report(in_engine.HEAD, COSTLY, chosen, run) + report(in_engine.RATIO_HEAD, RATIOS, chosen, run)


def main() -> None:
    flags = parse_flags()
    misses = (with_engine if flags.engine else with_daemon)(flags.cases, flags.scale)
    print("\n".join(f"MISSED {each}" for each in misses) or "Every limit was kept.")
    sys.exit(1 if misses else 0)


if __name__ == "__main__":
    main()
