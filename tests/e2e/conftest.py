"""One control plane serves every end-to-end test, and is emptied after each."""

import pytest

from moorage.testing.control_plane import ControlPlane


@pytest.fixture(scope="session")
def shared_plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def plane(shared_plane):
    """An empty cluster. The test starts the scheduler, controllers and kubelet that it needs."""
    servers = shared_plane.processes
    yield shared_plane
    for process in shared_plane.processes:
        if process not in servers:  # pytest shows this only if the test failed.
            print(f"--- end of {process.log_file.name}", process.log()[-6000:], sep="\n")
    shared_plane.reset()
