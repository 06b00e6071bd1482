import subprocess
import sys
from pathlib import Path

import pytest


def printed_by(module, *flags):
    command = [sys.executable, "-m", module, *flags, "--scale", "0.005"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_small_benchmark_reports_on_each_scheduler_and_says_that_the_trace_was_not_run():
    output = printed_by("benchmarks", "--workloads", "plain", "trace")
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines()]
    ratios = ["moorage / kube-scheduler", "ceiling / kube-scheduler"]
    assert ["", "kube-scheduler", "moorage", "ceiling", *ratios] in rows
    assert ["pods placed", "50", "50", "50", "1.00", "1.00"] in rows
    assert ["events dropped", "0", "0", "50", "-", "-"] in rows
    assert "trace was not run" in output


@pytest.mark.parametrize(
    ("part", "last_line"), [("latency", "99th percentile"), ("engine", "a gang of 5"), ("whatif", "of YAML")]
)
def test_the_other_parts_run_to_their_end(part, last_line):
    assert last_line in printed_by(f"benchmarks.{part}").splitlines()[-1]
