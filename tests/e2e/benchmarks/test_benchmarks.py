import subprocess
import sys
from pathlib import Path

import pytest


def run(module, *flags):
    command = [sys.executable, "-m", module, *flags, "--scale", "0.005"]
    return subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=180)


def printed_by(module, *flags):
    done = run(module, *flags)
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
    ("part", "last_line"),
    [("latency", "99th percentile"), ("engine", "with no quotas"), ("whatif", "of YAML")],
)
def test_the_other_parts_run_to_their_end(part, last_line):
    assert last_line in printed_by(f"benchmarks.{part}").splitlines()[-1]


def test_an_awkward_tenant_costs_the_daemon_neither_its_lease_nor_its_restart():
    """How long a probe took is reported, but a busy machine must not fail the test."""
    done = run("benchmarks.awkward", "--cases", "parked_claims")
    assert done.returncode == ("MISSED" in done.stdout), done.stderr
    [row] = [line for line in done.stdout.splitlines() if line.startswith("| parked_claims")]
    probes, _, lease, restart, _ = (cell.strip() for cell in row.split("|")[2:-1])
    assert (int(probes) >= 3, lease, float(restart) > 0) == (True, "kept", True)


def test_a_small_shared_cluster_is_filled_through_the_webhook_and_not_overfilled():
    """Rates and times are reported, but a busy machine must not fail the test."""
    done = run("benchmarks.shared")
    assert done.returncode == ("MISSED" in done.stdout), done.stderr
    rows = [[cell.strip() for cell in line.split("|")[1:3]] for line in done.stdout.splitlines()]
    assert ["nodes overfilled", "0"] in rows
