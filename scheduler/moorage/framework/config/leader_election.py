"""Fills in and checks the `leaderElection` field."""

from moorage.framework.config import schema
from moorage.framework.config.duration import parse_duration
from moorage.framework.config.errors import FieldError
from moorage.framework.config.settings import LeaderElection

_RETRY_JITTER = 1.2


def resolve_leader_election(
    written: schema.LeaderElectionSpec, leader_elect: bool | None, default_name: str
) -> LeaderElection:
    election = LeaderElection(
        leader_elect=written.leader_elect if leader_elect is None else leader_elect,
        lease_duration=parse_duration(written.lease_duration, "leaderElection.leaseDuration") or 15.0,
        renew_deadline=parse_duration(written.renew_deadline, "leaderElection.renewDeadline") or 10.0,
        retry_period=parse_duration(written.retry_period, "leaderElection.retryPeriod") or 2.0,
        resource_lock=written.resource_lock or "leases",
        resource_name=written.resource_name or default_name,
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


def _error(field: str, problem: str) -> FieldError:
    return FieldError(f"leaderElection.{field}", problem)
