"""Manifests for devices, good for the harness and a real server."""

from moorage.testing import Harness, node, pod
from moorage_plugins.dynamic_resources.ledger import Ledger

DRIVER = "gpu.example.com"
ATTRIBUTES, CAPACITY = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}']"


def resource(kind, name, **spec):
    namespace = {"namespace": "default"} if kind.startswith("ResourceClaim") else {}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": name, **namespace},
        "spec": spec,
    }


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


GPU = resource("DeviceClass", "gpu", selectors=selectors(f"device.driver == '{DRIVER}'"))


def device(numa=0, memory="80Gi", **fields):
    attributes = {"numa": {"int": numa}, "firmware": {"version": "1.10.0-rc.2"}}
    return {"attributes": attributes, "capacity": {"memory": {"value": memory}}, **fields}


def gpus(on, *devices, name=None, generation=1, slices=1, **reach):
    return resource(
        "ResourceSlice",
        name or on,
        driver=DRIVER,
        pool={"name": on, "generation": generation, "resourceSliceCount": slices},
        devices=[{"name": f"d{i}", **each} for i, each in enumerate(devices)],
        **(reach or {"nodeName": on}),
    )


def ask(count=1, *expressions, **fields):
    amount = {"allocationMode": "All"} if count == "all" else {"count": count}
    return {"deviceClassName": "gpu", "selectors": selectors(*expressions), **amount, **fields}


def claim(name, *asks, same=None, **fields):
    """A list among `asks` is a `firstAvailable`. `same` names an attribute that all devices share."""
    requests = [
        {"name": f"r{i}", "firstAvailable": [{"name": f"s{j}", **way} for j, way in enumerate(each)]}
        if isinstance(each, list)
        else {"name": f"r{i}", "exactly": each}
        for i, each in enumerate(asks or [ask()])
    ]
    constraints = [{"matchAttribute": f"{DRIVER}/{same}"}] if same else []
    return resource(
        "ResourceClaim", name, devices={"requests": requests, "constraints": constraints, **fields}
    )


def user(name, *claims, **spec):
    named = [{"name": f"c{i}", "resourceClaimName": each} for i, each in enumerate(claims or [name])]
    return pod(name, resourceClaims=named, **spec)


def allocation(on, *names):
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
    results = [{"request": "r0", "driver": DRIVER, "pool": on, "device": name} for name in names]
    return {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [here]}}


def cluster(*manifests, nodes="ab"):
    h = Harness()
    h.add(GPU, *(node(name) for name in nodes), *manifests)
    h.run()
    return h


def settle(h):
    h.advance(11)
    return h.run()


def promised(h):
    """By claim, its devices as `pool/name`."""
    return {
        key.partition("/")[2]: [f"{each.pool}/{each.device}" for each in promise.allocation.devices.results]
        for key, promise in h.engine.cluster.index(Ledger).promises.items()
    }
