import subprocess
import sys
from pathlib import Path


def test_a_small_benchmark_reports_on_each_scheduler_and_says_that_the_trace_was_not_run():
    command = [sys.executable, "-m", "benchmarks", "--workloads", "plain", "trace", "--scale", "0.005"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines()]
    ratios = ["moorage / kube-scheduler", "ceiling / kube-scheduler"]
    assert ["", "kube-scheduler", "moorage", "ceiling", *ratios] in rows
    assert ["pods placed", "50", "50", "50", "1.00", "1.00"] in rows
    assert ["events dropped", "0", "0", "50", "-", "-"] in rows
    assert "trace was not run" in done.stdout
