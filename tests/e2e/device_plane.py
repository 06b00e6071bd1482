"""A 1.34 control plane with the device features that later versions have on by default."""

from contextlib import contextmanager

from moorage.testing.control_plane import ControlPlane
from tests.e2e import account

FEATURES = (
    "DRAConsumableCapacity",
    "DRADeviceBindingConditions",
    "DRADeviceTaints",
    "DRAExtendedResource",
    "DRAPartitionableDevices",
)
GATES = "--feature-gates=" + ",".join(f"{each}=true" for each in FEATURES)


class DevicePlane(ControlPlane):
    def start_api_server(self, *flags):
        super().start_api_server(GATES, "--runtime-config=resource.k8s.io/v1alpha3=true", *flags)

    def start_kube_scheduler(self, config=None, *flags):
        return super().start_kube_scheduler(config, GATES, *flags)


@contextmanager
def device_plane():
    with DevicePlane() as plane:
        plane.moorage_token = account.create(plane)
        plane.keep_objects()
        yield plane
