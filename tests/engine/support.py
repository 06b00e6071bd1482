from moorage.testing import Harness, node, pod

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def run(*manifests, plugins=(), **options):
    h = Harness(*plugins, **options)
    h.add(*manifests)
    h.run()
    return h


def gang(size, name="g", key=None, **fields):
    asks = {"moorage.dev/gang": name, "moorage.dev/gang-size": str(size)}
    asks |= {"moorage.dev/gang-topology-key": key} if key else {}
    return [pod(f"{name}-{i}", annotations=asks, **fields) for i in range(size)]


def affinity(kind, key, **labels):
    return {kind: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": labels}}]}}


def nodes(count, **fields):
    return [node(f"n{i}", **fields) for i in range(count)]


def finish_evictions(h):
    leaving = [each for each in h.engine.cluster.pods.values() if each.terminating]
    h.delete(*(pod(each.name, namespace=each.namespace) for each in leaving))
    h.run()


def nominated(h, name="p"):
    return h.pod(name).status.nominated_node_name


def work_of(h, action):
    before = h.engine.cluster.work.total
    action()
    return h.engine.cluster.work.total - before


def steps_of(h, until=lambda: False):
    """The work of each step, until none is left to take."""
    step, work, taken = h.engine.step, h.engine.cluster.work, []

    def counted():
        before = work.total
        stepped = step()
        taken.append(work.total - before)
        return stepped

    h.engine.step = counted
    while h.step() and not until():
        pass
    del h.engine.step
    return taken
