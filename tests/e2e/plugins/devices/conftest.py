import pytest

from moorage.testing.control_plane import ControlPlane
from tests.e2e import account


@pytest.fixture(scope="module")
def shared_plane(shared_plane):
    """Before 1.34 a server has no `resource.k8s.io/v1`, and drops a pod's `resourceClaims`."""
    if any(each.api_version == "resource.k8s.io/v1" for each in shared_plane.client.discover()):
        yield shared_plane
        return
    with ControlPlane() as plane:
        plane.moorage_token = account.create(plane)
        plane.keep_objects()
        yield plane
