"""The hard constraints again, as plainly as they can be put, for the few forms that the stateful test uses."""

ZONE = "topology.kubernetes.io/zone"
RULES = []


def fits(pod, node, nodes, pods):
    """`nodes` by name, and `pods` that take up room."""
    others = [each for each in pods if each.key != pod.key]
    return all(rule(pod, node, nodes, others) for rule in RULES)


@RULES.append
def the_node_takes_it(pod, node, nodes, pods):
    return (
        not node.spec.unschedulable
        and (not node.spec.taints or pod.spec.tolerations)
        and pod.spec.node_selector.items() <= node.labels.items()
    )


@RULES.append
def there_is_room(pod, node, nodes, pods):
    beside = [each for each in pods if each.node_name == node.name]
    used = sum(each.requests.get("cpu", 0) for each in beside)
    return (
        len(beside) < node.allocatable["pods"]
        and ("cpu" not in pod.requests or used + pod.requests["cpu"] <= node.allocatable["cpu"])
        and not (pod.spec.containers[0].ports and any(each.spec.containers[0].ports for each in beside))
    )


def in_zone(zone, nodes, pods):
    return [each for each in pods if each.node_name in nodes and nodes[each.node_name].labels[ZONE] == zone]


def selects(terms, pod):
    return any(term.label_selector.match_labels.items() <= pod.labels.items() for term in terms)


@RULES.append
def nobody_shuns_it_or_is_shunned(pod, node, nodes, pods):
    return not any(
        selects(one.spec.affinity.pod_anti_affinity.required, other)
        for each in in_zone(node.labels[ZONE], nodes, pods)
        for one, other in ((pod, each), (each, pod))
    )


@RULES.append
def it_is_beside_whom_it_needs(pod, node, nodes, pods):
    terms = pod.spec.affinity.pod_affinity.required
    needed = [each for each in pods if selects(terms, each) and each.node_name in nodes]
    return not terms or in_zone(node.labels[ZONE], nodes, needed) or (not needed and selects(terms, pod))


@RULES.append
def the_skew_stays_within_one(pod, node, nodes, pods):
    rules = pod.spec.topology_spread_constraints
    counted = [each for each in pods if selects(rules, each) and not each.terminating]
    sizes = {each.labels[ZONE]: len(in_zone(each.labels[ZONE], nodes, counted)) for each in nodes.values()}
    return not rules or sizes[node.labels[ZONE]] + selects(rules, pod) - min(sizes.values()) <= 1


@RULES.append
def it_is_alone_of_its_group_in_the_zone(pod, node, nodes, pods):
    group = pod.labels.get("moorage.dev/group")
    members = [
        each for each in pods if each.labels.get("moorage.dev/group") == group and not each.terminating
    ]
    return "moorage.dev/max-per" not in pod.annotations or not in_zone(node.labels[ZONE], nodes, members)


def claims(pod):
    return [volume.persistent_volume_claim.claim_name for volume in pod.spec.volumes]


@RULES.append
def it_can_have_its_volume(pod, node, nodes, pods):
    taken = "solo" in claims(pod) and any("solo" in claims(each) for each in pods)
    return not taken and ("on-n1" not in claims(pod) or node.name == "n1")


@RULES.append
def it_can_reach_its_device(pod, node, nodes, pods):
    return not pod.spec.resource_claims or node.name == "n2"
