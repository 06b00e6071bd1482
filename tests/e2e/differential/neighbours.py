"""Random rules about other pods: spread constraints, affinity terms, and what default spreading reads.

No `namespaceSelector` has `NotIn` or `DoesNotExist`, which kube-scheduler 1.34 takes to select every namespace.
"""

from moorage.testing.manifests import pod, workload
from tests.e2e.differential.vocabulary import HOST, NAMESPACES, POD_LABELS, ZONE, some

KEYS = [ZONE, ZONE, HOST, HOST, "disk"]
HARD, SOFT = "DoNotSchedule", "ScheduleAnyway"
CONTROLLERS = ["ReplicaSet", "StatefulSet", "ReplicationController"]


def label_selector(rng):
    if rng.random() < 0.1:
        return rng.choice([None, {}])
    if rng.random() < 0.6:
        return {"matchLabels": {"app": rng.choice(POD_LABELS["app"])}}
    key, operator = rng.choice(["app", "tier"]), rng.choice(["In", "NotIn", "Exists", "DoesNotExist"])
    values = some(rng, POD_LABELS[key], 2, least=1) if operator in ("In", "NotIn") else []
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


def constraints(rng, kind, own=True):
    """A profile's default constraints are not a pod's `own`, and have no selector."""
    return [constraint(rng, kind, key, own) for key in dict.fromkeys(some(rng, KEYS, 2, least=1))]


def constraint(rng, kind, key, own):
    result = {"topologyKey": key, "whenUnsatisfiable": kind, "maxSkew": rng.choice([1, 1, 1, 2, 4])}
    for policy in some(rng, ["nodeAffinityPolicy", "nodeTaintsPolicy"], 2):
        result[policy] = rng.choice(["Honor", "Ignore"])
    if kind == HARD and rng.random() < 0.3:
        result["minDomains"] = rng.choice([1, 3, 4, 20])
    if own and (selector := label_selector(rng)) is not None:
        result["labelSelector"] = selector
        if rng.random() < 0.3:
            result["matchLabelKeys"] = ["revision"]
    return result


def required(rng):
    return [term(rng) for _ in range(rng.choice([1, 1, 1, 2]))]


def preferred(rng):
    return [{"weight": rng.randint(1, 100), "podAffinityTerm": term(rng)} for _ in range(rng.randint(1, 3))]


def term(rng):
    result = {"topologyKey": rng.choice(KEYS), "labelSelector": label_selector(rng)}
    if rng.random() < 0.3:
        result["namespaces"] = some(rng, [*NAMESPACES, "default", "absent"], 2, least=1)
    if rng.random() < 0.3:
        by_team = {"matchLabels": {"team": rng.choice(["red", "blue", "nobody"])}}
        any_team = {"matchExpressions": [{"key": "team", "operator": "Exists"}]}
        result["namespaceSelector"] = rng.choice([{}, by_team, by_team, any_team])
    if result["labelSelector"] and rng.random() < 0.2:
        result[rng.choice(["matchLabelKeys", "mismatchLabelKeys"])] = ["revision"]
    return result


def namespaces():
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        for name, labels in NAMESPACES.items()
    ]


def services(rng):
    for i in range(rng.randint(1, 4)):
        selector = {key: rng.choice(POD_LABELS[key]) for key in some(rng, ["app", "tier"], 2)}
        metadata = {"name": f"service-{i}", "namespace": rng.choice(["default", "default", *NAMESPACES])}
        spec = {"selector": selector, "clusterIP": "None"}
        yield {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def controller(kind, app):
    made = workload(kind, pod(app), 1)
    if kind == "ReplicationController":
        made["apiVersion"], made["spec"]["selector"] = "v1", {"app": app}
    return made


def controllers(rng):
    """Some are missing, as when a pod outlives its owner."""
    return [controller(kind, app) for kind in CONTROLLERS for app in some(rng, POD_LABELS["app"], 3, least=2)]
