"""One control plane serves every end-to-end test, and is emptied after each."""

import os

import pytest

from moorage.testing.control_plane import ControlPlane
from tests.e2e import account


@pytest.fixture(scope="session")
def shared_plane():
    with ControlPlane(version=os.environ.get("MOORAGE_TEST_KUBERNETES", "1.34")) as plane:
        plane.moorage_token = account.create(plane)
        plane.keep_objects()
        yield plane


@pytest.fixture
def plane(shared_plane, request):
    """An empty cluster. The test starts the scheduler, controllers and kubelet that it needs.

    Moorage has the manifests' rights, and a forbidden call fails the test. A test that needs more lists the
    RBAC rules in `@pytest.mark.rights`. A test of a missing right makes an account of its own.
    """
    servers = shared_plane.processes
    if more := request.node.get_closest_marker("rights"):
        account.allow(shared_plane, "more-rights", list(more.args), **more.kwargs)
    yield shared_plane
    for process in shared_plane.processes:
        if process not in servers:  # pytest shows this only if the test failed.
            print(f"--- end of {process.log_file.name}", process.log()[-6000:], sep="\n")
    try:
        assert account.forbidden_calls(shared_plane) == []
    finally:
        shared_plane.reset()
