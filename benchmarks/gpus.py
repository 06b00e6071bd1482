"""Nodes with devices, and claims for them: whole, or in shares."""

from moorage.testing.manifests import Manifest, pod

_DRIVER = "gpu.example.com"
MILLI = 1000  # The capacity of a device that can be shared.


def _object(kind: str, name: str, **spec: object) -> Manifest:
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


DEVICE_CLASS = _object(
    "DeviceClass", "gpu", selectors=[{"cel": {"expression": f"device.driver == '{_DRIVER}'"}}]
)


def resource_slice(node_name: str) -> Manifest:
    devices = [
        {
            "name": f"gpu-{i}",
            "attributes": {"uuid": {"string": f"{node_name}-{i}"}},
            "capacity": {"memory": {"value": "80Gi"}},
        }
        for i in range(8)
    ]
    pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1}
    return _object("ResourceSlice", node_name, driver=_DRIVER, nodeName=node_name, pool=pool, devices=devices)


def claim(name: str) -> Manifest:
    large = f"device.capacity['{_DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0"
    exactly = {"deviceClassName": "gpu", "selectors": [{"cel": {"expression": large}}]}
    return _object("ResourceClaim", name, devices={"requests": [{"name": "gpu", "exactly": exactly}]})


def consumer(name: str) -> Manifest:
    return pod(name, cpu="100m", memory="256Mi", resourceClaims=[{"name": "gpu", "resourceClaimName": name}])


def shareable_slice(node_name: str, count: int) -> Manifest:
    shareable = {"allowMultipleAllocations": True, "capacity": {"milli": {"value": str(MILLI)}}}
    devices = [{"name": f"gpu-{i}", **shareable} for i in range(count)]
    pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1}
    return _object("ResourceSlice", node_name, driver=_DRIVER, nodeName=node_name, pool=pool, devices=devices)


def claim_of_shares(name: str, count: int, milli: int) -> Manifest:
    exactly = {"deviceClassName": "gpu", "count": count, "capacity": {"requests": {"milli": str(milli)}}}
    return _object("ResourceClaim", name, devices={"requests": [{"name": "gpu", "exactly": exactly}]})
