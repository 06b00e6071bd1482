import pytest

from moorage.testing.manifests import node
from tests.e2e import account
from tests.e2e.daemon.support import write_config

CONTROLLERS = ("persistentvolume-binder", "pvc-protection", "ephemeral-volume", "statefulset")


@pytest.fixture(scope="module")
def cluster(shared_plane, tmp_path_factory):
    """The controllers and Moorage, which has only the manifests' rights, for all tests of a module."""
    plane, folder = shared_plane, tmp_path_factory.mktemp("volumes")
    impatient = [{"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 1}}]
    profiles = [{"schedulerName": "moorage"}, {"schedulerName": "impatient", "pluginConfig": impatient}]
    moorage = plane.start_moorage("--config", write_config(folder / "config.yaml", profiles=profiles))
    try:
        plane.start_controllers(*CONTROLLERS)
        moorage.wait_ready()
        yield plane
        assert account.forbidden_calls(plane) == []
        assert "a plugin failed" not in moorage.log()
    finally:
        plane.reset()


@pytest.fixture
def nodes(cluster):
    """Makes a test's nodes, and deletes them after it so that the next has the cluster to itself."""
    yield lambda *names, **options: cluster.client.create_all(node(name, **options) for name in names)
    for kind in ("StatefulSet", "Pod", "Node"):
        for each in cluster.client.list(kind):
            cluster.client.delete(kind, each["metadata"]["name"])
