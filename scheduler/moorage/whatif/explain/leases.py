"""Whether a pod's scheduler runs, as far as its Lease tells."""

from datetime import datetime
from pathlib import Path

import msgspec

from moorage.engine.engine import Engine
from moorage.model.meta import Fields
from moorage.whatif.inputs.live import read_leases

CLOCK_SLACK_SECONDS = 15


class _LeaseSpec(Fields):
    holder_identity: str = ""
    renew_time: datetime | None = None
    lease_duration_seconds: int = 15


class _Lease(Fields):
    spec: _LeaseSpec = _LeaseSpec()


class _Leases(Fields):
    items: list[_Lease] = []


def why_nobody_leads(engine: Engine, kubeconfig: Path | None, scheduler: str) -> str:
    """Or "", if somebody does or the Leases cannot be read."""
    own = engine.settings.leader_election.resource_name
    name = (
        own
        if scheduler in engine.profiles
        else "kube-scheduler"
        if scheduler == "default-scheduler"
        else scheduler
    )
    if (listed := read_leases(kubeconfig, name)) is None:
        return ""
    for lease in (
        each.spec for each in msgspec.json.decode(listed.decode(errors="replace"), type=_Leases).items
    ):
        renewed = lease.renew_time.timestamp() if lease.holder_identity and lease.renew_time else 0
        if renewed + lease.lease_duration_seconds + CLOCK_SLACK_SECONDS > engine.now:
            return ""
    return f"Nobody holds the Lease {name} in any namespace, so its scheduler, {scheduler}, does not seem to run."
