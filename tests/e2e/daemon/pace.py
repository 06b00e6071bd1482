"""The daemon's time-outs in fault tests: short ones, or with `make test-faults` the real ones."""

import os
import sys

REAL = os.environ.get("FAULT_TIMEOUTS") == "real"

DELAY = 35 if REAL else 3  # Longer than a request may take, and than a watch is asked to last.
PATIENCE = 150 if REAL else 60
LEASE = {} if REAL else {"leaseDuration": "6s", "renewDeadline": "5s", "retryPeriod": "500ms"}

_HASTY = """
from functools import partial
from moorage.cli import main
from moorage.kube import timing
timing.Timeouts = partial(timing.Timeouts, request=2, watch=2, watch_grace=1, stuck=3, settle=3)
main()
"""
COMMAND = () if REAL else (sys.executable, "-c", _HASTY)
FAILING_SOON = (sys.executable, "-c", _HASTY.replace("request=2", "slow_page=2, failing_watch=0.5"))
