"""Fills in and checks the `leaderElection` field."""

import re

from moorage.framework.config import schema
from moorage.framework.config.defaults import SCHEDULER_NAME
from moorage.framework.config.errors import FieldError
from moorage.framework.config.settings import LeaderElection

_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = rf"([0-9]{{1,19}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})"
_RETRY_JITTER = 1.2


def resolve_leader_election(written: schema.LeaderElection, leader_elect: bool | None) -> LeaderElection:
    election = LeaderElection(
        leader_elect=written.leader_elect if leader_elect is None else leader_elect,
        lease_duration=_seconds(written.lease_duration, "leaseDuration") or 15.0,
        renew_deadline=_seconds(written.renew_deadline, "renewDeadline") or 10.0,
        retry_period=_seconds(written.retry_period, "retryPeriod") or 2.0,
        resource_lock=written.resource_lock or "leases",
        resource_name=written.resource_name or SCHEDULER_NAME,
        resource_namespace=written.resource_namespace or "kube-system",
    )
    if election.leader_elect:
        _check(election)
    return election


def _check(election: LeaderElection) -> None:
    lease, renew, retry = election.lease_duration, election.renew_deadline, election.retry_period
    if election.resource_lock != "leases":
        raise _error("resourceLock", f"change {election.resource_lock!r} to 'leases'")
    if retry <= 0:
        raise _error("retryPeriod", "must be positive")
    if renew <= _RETRY_JITTER * retry:
        raise _error("renewDeadline", f"{renew:g}s must exceed {_RETRY_JITTER} times retryPeriod, {retry:g}s")
    if lease <= renew:
        raise _error("leaseDuration", f"{lease:g}s must exceed renewDeadline, {renew:g}s")


def _seconds(text: str, field: str) -> float:
    """Reads a duration in Go's notation."""
    if not re.fullmatch(rf"[+-]?(0|({_TERM})+)", text):
        raise _error(field, f"{text!r:.100} is no duration; write it like 15s, 1m30s or 500ms")
    total = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_TERM, text))
    return -total if text.startswith("-") else total


def _error(field: str, problem: str) -> FieldError:
    return FieldError(f"leaderElection.{field}", problem)
