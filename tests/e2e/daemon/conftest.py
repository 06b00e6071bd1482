import pytest

from moorage.kube.client import ApiClient
from moorage.kube.credentials import Credentials
from moorage.kube.pool import Server
from moorage.kube.timing import Timeouts
from tests.e2e.daemon.proxy import Proxy
from tests.e2e.daemon.support import write_kubeconfig

SHORT = Timeouts(request=1, watch=1, watch_grace=0.5, absent_kind=0.1)


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as proxy:
        yield proxy


@pytest.fixture
def proxied(plane, proxy, tmp_path):
    """A kubeconfig that leads through the proxy."""
    return write_kubeconfig(tmp_path / "proxied", plane, proxy.url)


@pytest.fixture
async def connect():
    """Makes the daemon's own client, in this process and with short time-outs."""
    clients = []

    async def connect(kubeconfig):
        clients.append(ApiClient(Server(await Credentials.load(kubeconfig), SHORT)))
        return clients[-1]

    yield connect
    for client in clients:
        await client.__aexit__()
