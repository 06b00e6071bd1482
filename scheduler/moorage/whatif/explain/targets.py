"""What the argument of `explain` means: a pod, or a workload."""

from collections.abc import Mapping
from difflib import get_close_matches

from moorage.cluster.owners import Owners
from moorage.engine.engine import Engine
from moorage.model.pod import Pod
from moorage.whatif.inputs.manifest import InputError

SHORT_KINDS = {
    "deploy": "deployment",
    "sts": "statefulset",
    "rs": "replicaset",
    "rc": "replicationcontroller",
    "ds": "daemonset",
}


def find_pod(engine: Engine, target: str, namespace: str) -> tuple[Pod, list[str]]:
    """For a workload, one of its pods, with a note that says which. A pod of that namespace and name wins."""
    pods = engine.cluster.all(Pod)
    key = target if "/" in target else f"{namespace}/{target}"
    if key in pods:
        return pods[key], []
    kind, _, name = key.partition("/")
    if "/" in target and (members := _owned_by(engine, namespace, kind, name)):
        waiting = [each for each in members if not each.node_name]
        pod = min(waiting or members, key=lambda each: (each.terminating, len(each.name), each.name))
        return pod, [
            f"Of the {len(members):,} pods of {target}, {len(waiting):,} have no node. This is about {pod.name}."
        ]
    if "/" in target and _singular(kind) in ("job", *SHORT_KINDS.values()):
        raise InputError(f"{_singular(kind)} {name} in namespace {namespace} has no pod, or does not exist")
    raise InputError(_no_pod(pods, kind, name))


def _owned_by(engine: Engine, namespace: str, kind: str, name: str) -> list[Pod]:
    owners, wanted = engine.cluster.index(Owners), (_singular(kind), name)
    return [
        pod
        for pod in engine.cluster.all(Pod).values()
        if pod.namespace == namespace and not pod.finished
        if any(
            each and (_singular(each.kind), each.name) == wanted for each in (pod.controller, owners.of(pod))
        )
    ]


def _singular(kind: str) -> str:
    """As kubectl takes it, such as `deployments.apps`."""
    word = kind.lower().partition(".")[0]
    return SHORT_KINDS.get(word, word.removesuffix("s"))


def _no_pod(pods: Mapping[str, Pod], namespace: str, name: str) -> str:
    namesakes = [each.namespace for each in pods.values() if each.name == name]
    near = [each.name for each in pods.values() if each.namespace == namespace][:5000]
    hints = [f"there is one in namespace {each}" for each in namesakes[:1]]
    hints += [f"did you mean {each}?" for each in get_close_matches(name, near, n=1)]
    return "; ".join([f"no pod {name} in namespace {namespace}", *hints[:1]])
