"""Random nodes."""

from moorage.testing.manifests import node
from tests.e2e.differential.vocabulary import FPGA, GPU, HUGE_PAGES, IMAGES, LABELS, STORAGE, TAINTS, some

OPTIONAL_RESOURCES = {
    GPU: [0, 1, 4, 8],
    FPGA: [1, 2],
    HUGE_PAGES: ["256Mi", "1Gi"],
    STORAGE: ["20Gi", "100G"],
}


def random_node(rng, name):
    images = {names[0]: {"names": names, "sizeBytes": size} for names, size in some(rng, IMAGES.values(), 3)}
    return node(
        name,
        cpu=rng.choice(["2", "3900m", "4", "7910m", "16", "64"]),
        memory=rng.choice(["4Gi", "7901232Ki", "16G", "32Gi", "1Ti"]),
        pods=rng.choice([2, 4, 110, 110, 110]),
        labels={key: rng.choice(values) for key, values in LABELS.items() if rng.random() < 0.8},
        resources={key: rng.choice(sizes) for key, sizes in OPTIONAL_RESOURCES.items() if rng.random() < 0.6},
        status={"images": list(images.values())},
        taints=random_taints(rng),
        unschedulable=rng.random() < 0.1,
    )


def random_taints(rng):
    chances = {"NoSchedule": 0.06, "NoExecute": 0.03, "PreferNoSchedule": 0.2}
    taints = [
        {"key": key, "value": rng.choice(values), "effect": effect}
        for key, values in TAINTS.items()
        for effect, chance in chances.items()
        if rng.random() < chance
    ]
    rng.shuffle(taints)
    return taints
