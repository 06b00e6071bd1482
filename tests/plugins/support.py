import sys
from collections import Counter

from moorage import Node
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import controlled_by, workload

ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
GONE_SOON = {"deletionTimestamp": "2025-01-01T00:00:30Z"}


def rules(**named):
    return {f"moorage.dev/{name.replace('_', '-')}": value for name, value in named.items()}


def stateful_set(replicas, name="db", cpu="100m", labels=None, **named):
    return workload("StatefulSet", pod(name, cpu=cpu, labels=labels, annotations=rules(**named)), replicas)


def deployment(replicas, **named):
    return workload("Deployment", pod("web", cpu="100m", annotations=rules(**named)), replicas)


def revision(owner, suffix):
    """One of the Deployment's ReplicaSets."""
    metadata = {**owner["metadata"], "name": f"web-{suffix}", "ownerReferences": [controlled_by(owner)]}
    return {**owner, "kind": "ReplicaSet", "metadata": metadata}


def in_zones(zones, each=2, **options):
    """Zone a has the largest nodes by far, so scores alone would put every pod there."""
    h = Harness(**options)
    h.add(
        *(node(f"{zone}{i}", zone=zone, cpu=400 if zone == "a" else 2) for zone in zones for i in range(each))
    )
    return h


def spread(h, key=ZONE):
    cluster = h.engine.cluster
    return Counter(
        cluster.get(Node, each.node_name).labels.get(key)
        for each in cluster.pods.values()
        if not each.terminating
    )


def reasons(h, name):
    return [reason for reason, _ in h.events(name)]


STEP = 100_000  # Units of work, of about a microsecond each.


def work_of(h, action):
    work = h.engine.cluster.work
    before = work.total
    action()
    return work.total - before


def calls_of(action):
    """How many functions it calls. This measures work that nothing counts, such as a watch's, on any machine alike."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        action()
    finally:
        sys.setprofile(None)
    return calls
