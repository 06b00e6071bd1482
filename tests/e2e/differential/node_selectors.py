"""Random node affinity, for pods and for a profile's `addedAffinity`."""

from tests.e2e.differential.vocabulary import LABELS, some

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def required(rng, node_names):
    return {REQUIRED: {"nodeSelectorTerms": [term(rng, node_names) for _ in range(rng.randint(1, 2))]}}


def preferred(rng, node_names):
    terms = [term(rng, node_names) for _ in range(rng.randint(1, 3))]
    return {PREFERRED: [{"weight": rng.randint(1, 100), "preference": each} for each in terms]}


def required_by_name(rng, node_names):
    """As a DaemonSet's pods have it. Two names in one term contradict each other."""
    terms = [
        {"matchFields": [name_requirement(rng, node_names, "In") for _ in range(rng.choice([1, 1, 1, 2]))]}
        for _ in range(rng.randint(1, 3))
    ]
    if rng.random() < 0.3:
        terms[0]["matchExpressions"] = [label_requirement(rng)]
    return {REQUIRED: {"nodeSelectorTerms": terms}}


def term(rng, node_names):
    if rng.random() < 0.04:
        return {}  # Matches no node.
    result = {"matchExpressions": [label_requirement(rng) for _ in range(rng.choice([1, 1, 2]))]}
    if rng.random() < 0.15:
        result["matchFields"] = [name_requirement(rng, node_names, rng.choice(["In", "NotIn"]))]
    return result


def label_requirement(rng):
    operator = rng.choice(["In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
    if operator in ("Gt", "Lt"):
        return {"key": "generation", "operator": operator, "values": [rng.choice(["1", "2", "3", "9"])]}
    key = rng.choice(list(LABELS))
    values = some(rng, LABELS[key], 2, least=1) if operator in ("In", "NotIn") else []
    return {"key": key, "operator": operator, "values": values}


def name_requirement(rng, node_names, operator):
    return {"key": "metadata.name", "operator": operator, "values": [rng.choice([*node_names, "absent"])]}
