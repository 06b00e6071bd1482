"""Which of a workload's pods its controller would replace."""

from collections.abc import Sequence

from moorage.model.workloads import split_ordinal
from moorage.whatif.inputs.inventory import Inventory
from moorage.whatif.inputs.templates import may_be_from
from moorage.whatif.standins.workloads import (
    HASH_LABEL,
    DaemonSetMaker,
    DeploymentMaker,
    Maker,
    StatefulSetMaker,
)

_REVISION = "deployment.kubernetes.io/revision"


def find_outdated(maker: Maker, replica_sets: Sequence[Maker], inventory: Inventory) -> None:
    """Sets its `outdated`, and for a Deployment the revision that new pods join."""
    spec, members = maker.workload.spec, maker.members
    is_new = inventory.is_new_template.get((maker.manifest.kind, maker.manifest.key))
    if is_new is None and not maker.manifest.stored:
        outdated = {key for key, each in members.items() if not may_be_from(spec.template, each)}
    else:
        outdated = set(members) if is_new else set()
    if isinstance(maker, DeploymentMaker):
        outdated = set() if spec.paused else outdated
        current = (
            "" if members and len(outdated) == len(members) else _current_hash(maker, replica_sets, outdated)
        )
        maker.hash = current or (f"{maker.hash}n" if outdated else maker.hash)
        outdated |= {
            key for key, each in members.items() if each.labels.get(HASH_LABEL, maker.hash) != maker.hash
        }
        maker.outdated = set() if spec.paused else outdated
    elif isinstance(maker, StatefulSetMaker) and spec.update_strategy.type != "OnDelete":
        if revision := maker.workload.status.update_revision:
            outdated |= {
                key
                for key, each in members.items()
                if each.labels.get("controller-revision-hash", revision) != revision
            }
        first = spec.ordinals.start + spec.update_strategy.rolling_update.partition
        maker.outdated = {key for key in outdated if (split_ordinal(key)[1] or 0) >= first}
    elif isinstance(maker, DaemonSetMaker) and spec.update_strategy.type != "OnDelete":
        maker.outdated = outdated


def _current_hash(maker: DeploymentMaker, replica_sets: Sequence[Maker], outdated: set[str]) -> str:
    """That of its last ReplicaSet or, if those were not given, of its newest pod."""
    numbered = [
        (int(number), each.workload.spec.template.metadata.labels.get(HASH_LABEL, ""))
        for each in replica_sets
        if (number := each.workload.annotations.get(_REVISION, "")).isdecimal()
    ]
    dated = [
        (made.timestamp() if (made := each.metadata.creation_timestamp) else 0, each.labels[HASH_LABEL])
        for key, each in maker.members.items()
        if key not in outdated and HASH_LABEL in each.labels
    ]
    return max(numbered)[1] if numbered else max(dated)[1] if dated else ""
