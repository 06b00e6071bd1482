"""The labels, taints, ports and images that random nodes and pods share. They are few, so that they meet."""

GPU = "nvidia.com/gpu"
FPGA = "example.com/fpga"
HUGE_PAGES = "hugepages-2Mi"
STORAGE = "ephemeral-storage"
ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"

POD_LABELS = {"app": ["web", "db", "cache"], "tier": ["front", "back"], "revision": ["1", "2"]}
NAMESPACES = {"shop": {"team": "red"}, "bank": {"team": "blue"}}  # Besides default, which has no team.
LABELS = {
    ZONE: ["a", "b", "c"],
    "disk": ["ssd", "hdd", ""],
    "generation": ["1", "2", "03", "10", "new"],
}
TAINTS = {"dedicated": ["db", "batch"], "spot": ["true", ""], "example.com/aging": ["yes"]}
PORTS = [80, 443]
HOST_IPS = ["", "0.0.0.0", "10.0.0.1", "10.0.0.2"]
PROTOCOLS = ["TCP", "TCP", "UDP", "SCTP"]

# What a pod calls an image, then the names and size that a node reports for it.
IMAGES = {
    "tiny:1": (["tiny:1"], 9_000_000),
    "web": (["web:latest"], 310_000_000),
    "db:16": (["db:16", "db@sha256:" + "ab" * 32], 870_000_000),
    "db@sha256:" + "ab" * 32: (["db:16", "db@sha256:" + "ab" * 32], 870_000_000),
    "example.com:5000/model": (["example.com:5000/model:latest"], 4_700_000_000),
}

RUNTIME_CLASS = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "sandboxed"},
    "handler": "sandboxed",
    "overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}},
}


def some(rng, items, most, least=0):
    """Between `least` and `most` different items."""
    items = list(items)
    return rng.sample(items, rng.randint(least, min(most, len(items))))
