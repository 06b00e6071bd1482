"""The hard constraints again, as plainly as they can be put, for the forms that `features.py` makes.

They read manifests, and import nothing of the scheduler. Each rule answers whether `pod` may join `node`, given the
`others` that take up room, as pairs of a pod and its node's name.
"""

from collections import Counter

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
ACCELERATOR, FAULTY = "example.com/accelerator", "example.com/faulty"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
RULES = []


def rule(function):
    RULES.append(function)
    return function


class View:
    """The stored objects, the nodes of the pods that are being bound, and the pods in open extender calls."""

    def __init__(self, objects, binding, asked_about):
        self.objects = objects
        self.nodes, self.pods = objects.get("Node", {}), objects.get("Pod", {})
        sites = {name: pod["spec"].get("nodeName") or binding.get(name) for name, pod in self.pods.items()}
        self.asked_about = [self.pods[name] for name in asked_about if name in self.pods]
        self.sites = {name: site for name, site in sites.items() if site and not finished(self.pods[name])}

    def placed(self, without=()):
        return [(self.pods[name], site) for name, site in self.sites.items() if name not in without]

    def pending(self):
        return [pod for name, pod in self.pods.items() if name not in self.sites and not finished(pod)]

    def domain(self, node_name, key):
        return labels(self.nodes[node_name]).get(key) if node_name in self.nodes else None

    def near(self, node, key, others):
        """Those in the node's domain."""
        return [pod for pod, site in others if self.domain(site, key) == labels(node)[key]]

    def broken_rule(self, pod, node_name, others):
        """The name of the first rule that keeps the pod off the node, if any does."""
        if node_name not in self.nodes:
            return "the_node_exists"
        node = self.nodes[node_name]
        return next((each.__name__ for each in RULES if not each(self, pod, node, others)), None)


def name_of(manifest):
    return manifest["metadata"]["name"]


def labels(manifest):
    return manifest["metadata"].get("labels", {})


def annotation(pod, name):
    return pod["metadata"].get("annotations", {}).get(f"moorage.dev/{name}")


def priority(pod):
    return pod["spec"].get("priority", 0)


def requests(pod):
    return pod["spec"]["containers"][0]["resources"]["requests"]


def cpu(pod):
    return int(requests(pod).get("cpu", 0))


def terminating(pod):
    return "deletionTimestamp" in pod["metadata"]


def finished(pod):
    return pod.get("status", {}).get("phase") == "Succeeded"


def nominated(pod):
    return pod.get("status", {}).get("nominatedNodeName")


def owner(pod):
    return next((each["name"] for each in pod["metadata"].get("ownerReferences", ())), None)


def on(node, others):
    return [pod for pod, site in others if site == name_of(node)]


def extender_refuses(node):
    return FAULTY in labels(node)


def has_room(node, pods):
    allocatable = node["status"]["allocatable"]
    return len(pods) <= int(allocatable["pods"]) and sum(map(cpu, pods)) <= int(allocatable["cpu"])


def is_selected(pod, node):
    return pod["spec"].get("nodeSelector", {}).items() <= labels(node).items()


@rule
def the_node_takes_it(view, pod, node, others):
    tolerated = not node["spec"].get("taints") or pod["spec"].get("tolerations")
    return not node["spec"].get("unschedulable") and tolerated and is_selected(pod, node)


@rule
def there_is_room(view, pod, node, others):
    beside = on(node, others)
    return (
        has_room(node, [pod, *beside])
        if cpu(pod)
        else len(beside) < int(node["status"]["allocatable"]["pods"])
    )


@rule
def its_port_is_free(view, pod, node, others):
    def listens(each):
        return "ports" in each["spec"]["containers"][0]

    return not (listens(pod) and any(map(listens, on(node, others))))


# Affinity and spread.


def terms(pod, kind):
    return pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, ())


def selects(term, pod):
    return term["labelSelector"]["matchLabels"].items() <= labels(pod).items()


@rule
def it_shuns_nobody_there(view, pod, node, others):
    return not any(
        selects(term, other)
        for term in terms(pod, "podAntiAffinity")
        for other in view.near(node, term["topologyKey"], others)
    )


@rule
def nobody_there_shuns_it(view, pod, node, others):
    return not any(
        selects(term, pod) and view.near(node, term["topologyKey"], [(other, site)])
        for other, site in others
        for term in terms(other, "podAntiAffinity")
    )


@rule
def it_is_near_whom_it_needs(view, pod, node, others):
    for term in terms(pod, "podAffinity"):
        needed = [(other, site) for other, site in others if selects(term, other) and site in view.nodes]
        is_the_first = not needed and selects(term, pod)
        if not (is_the_first or view.near(node, term["topologyKey"], needed)):
            return False
    return True


@rule
def the_skew_stays_within_its_limit(view, pod, node, others):
    for spread in pod["spec"].get("topologySpreadConstraints", ()):
        key = spread["topologyKey"]
        domains = {name: labels(each)[key] for name, each in view.nodes.items() if is_selected(pod, each)}
        sizes = Counter(
            domains[site]
            for other, site in others
            if site in domains and selects(spread, other) and not terminating(other)
        )
        least = min(sizes[each] for each in domains.values())
        if sizes[labels(node)[key]] + selects(spread, pod) - least > spread["maxSkew"]:
            return False
    return True


# Moorage's own caps.


def group(pod):
    return labels(pod).get("moorage.dev/group") or annotation(pod, "gang") or owner(pod) or name_of(pod)


def members_near(view, pod, node, key, others):
    return sum(group(each) == group(pod) and not terminating(each) for each in view.near(node, key, others))


@rule
def its_group_stays_within_max_per(view, pod, node, others):
    key, _, cap = (annotation(pod, "max-per") or "").partition("=")
    return not key or sum(group(each) == group(pod) for each in view.near(node, key, others)) < int(cap)


@rule
def no_domain_holds_half_its_quorum(view, pod, node, others):
    if not annotation(pod, "ha"):
        return True
    size = view.objects["StatefulSet"][owner(pod)]["spec"]["replicas"]
    return members_near(view, pod, node, annotation(pod, "ha-topology-key"), others) < max(1, (size - 1) // 2)


# Volumes and devices.


def claims(view, pod):
    names = [each["persistentVolumeClaim"]["claimName"] for each in pod["spec"].get("volumes", ())]
    return [view.objects["PersistentVolumeClaim"][name] for name in names]


def volumes(view, pod):
    names = [claim["spec"].get("volumeName") for claim in claims(view, pod)]
    return [view.objects["PersistentVolume"][name] for name in names if name]


def home(volume):
    """The node of a local volume."""
    if affinity := volume["spec"].get("nodeAffinity"):
        return affinity["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"][0]
    return None


@rule
def it_reaches_its_volumes(view, pod, node, others):
    return all(home(each) in (None, name_of(node)) for each in volumes(view, pod))


@rule
def a_free_local_volume_is_left(view, pod, node, others):
    def wanted(each):
        return sum("volumeName" not in claim["spec"] for claim in claims(view, each))

    if not wanted(pod):
        return True
    stored = view.objects["PersistentVolume"].values()
    free = sum(home(each) == name_of(node) and "claimRef" not in each["spec"] for each in stored)
    return sum(map(wanted, [pod, *on(node, others)])) <= free


@rule
def nobody_has_its_single_pod_claim(view, pod, node, others):
    alone = [each for each in claims(view, pod) if each["spec"]["accessModes"] == ["ReadWriteOncePod"]]
    return not any(each in claims(view, other) for each in alone for other, _ in others)


@rule
def an_attach_slot_is_left(view, pod, node, others):
    def attached(pods):
        return {name_of(volume) for each in pods for volume in volumes(view, each) if "csi" in volume["spec"]}

    if not attached([pod]):
        return True
    [driver] = view.objects["CSINode"][name_of(node)]["spec"]["drivers"]
    return len(attached([pod, *on(node, others)])) <= driver["allocatable"]["count"]


def allocated(claim):
    """Its devices, each as the name of its node and its own."""
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return [(each["pool"], each["device"]) for each in results]


@rule
def a_device_is_left(view, pod, node, others):
    if "resourceClaims" not in pod["spec"]:
        return True
    stored, here = view.objects["ResourceClaim"], name_of(node)
    if own := allocated(stored[name_of(pod)]):
        return own[0][0] == here
    given = sum(site == here for claim in stored.values() for site, _ in allocated(claim))
    coming = [each for each in on(node, others) if "resourceClaims" in each["spec"]]
    promised = sum(not allocated(stored[name_of(each)]) for each in coming)
    return given + promised < len(view.objects["ResourceSlice"][here]["spec"]["devices"])
