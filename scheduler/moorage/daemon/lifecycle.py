"""The daemon from start to stop: follow the cluster, schedule once it is known, and finish what was begun."""

import gc
import signal
from importlib.util import find_spec
from pathlib import Path

import anyio
import structlog

from moorage.daemon import logs
from moorage.daemon.background import supervise
from moorage.daemon.loop import Loop
from moorage.daemon.metrics import Metrics
from moorage.daemon.readings import Readings
from moorage.daemon.routes import serving
from moorage.daemon.store import EngineStore
from moorage.framework.config import Settings
from moorage.framework.hooks import overrides
from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.kube.mirror import Mirror
from moorage.kube.pool import Server
from moorage.kube.timing import Timeouts

log = structlog.get_logger()

# Together they stay inside a pod's default grace period of 30 s.
SETTLE_SECONDS = 15
FLUSH_SECONDS = 5


def run(settings: Settings, kubeconfig: Path | None, host: str, port: int, timeouts: Timeouts) -> None:
    """Schedule until SIGTERM or SIGINT. Bad input raises ConfigError, CredentialsError or ListenError."""
    logs.configure()
    # The state is large, long-lived and all but free of cycles: the default would keep scanning it.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    options = {"use_uvloop": find_spec("uvloop") is not None}
    anyio.run(_run, settings, kubeconfig, host, port, timeouts, backend_options=options)


async def _run(settings: Settings, kubeconfig: Path | None, host: str, port: int, timeouts: Timeouts) -> None:
    store = EngineStore(settings)
    credentials = await Credentials.load(kubeconfig)
    connection = settings.client_connection
    async with Client(Server(credentials, timeouts), connection.qps, connection.burst) as client:
        daemon = Daemon(store, client)
        async with serving(host, port, daemon.metrics.registry, daemon.unready):
            log.info("starting", server=credentials.current.server, profiles=list(store.engine.profiles))
            for warning in settings.warnings:
                log.warning(warning)
            if settings.leader_election.leader_elect:
                log.warning("leader election is not enforced: run only one replica")
            await daemon.run()


class Daemon:
    def __init__(self, store: EngineStore, client: Client) -> None:
        self._engine = engine = store.engine
        self._client = client
        self.metrics = Metrics(engine.profiles)
        self._loop = Loop(store, client, self.metrics)
        self._mirrors = [Mirror(client.watches, watch, store) for watch in engine.watches]
        self._stopping = anyio.Event()
        self.metrics.registry.register(Readings(engine, client, self._loop, self._mirrors))

    def unready(self) -> str:
        if self._stopping.is_set():
            return "stopping"
        unlisted = [mirror.type.kind.plural for mirror in self._mirrors if not mirror.listed.is_set()]
        return f"waiting for the first list of {', '.join(unlisted)}" if unlisted else ""

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._heed_signals, tasks.cancel_scope)
                tasks.start_soon(self._client.server.credentials.keep_fresh)
                for mirror in self._mirrors:
                    tasks.start_soon(mirror.run)
                tasks.start_soon(self._schedule)
                await self._stopping.wait()
                await self._finish()
                tasks.cancel_scope.cancel()
        finally:
            self._loop.binder.abandon()
            self._loop.evictor.abandon()
        loop = self._loop
        unwritten = len(loop.reporter.backlog) + len(loop.recorder.backlog)
        log.info("stopped", unsettled_bindings=len(loop.binder), unwritten=unwritten)

    async def _schedule(self) -> None:
        """Everything that writes to the cluster starts here."""
        for mirror in self._mirrors:
            await mirror.listed.wait()
        gc.freeze()
        log.info("ready", nodes=len(self._engine.cluster.nodes), pods=len(self._engine.cluster.pods))
        async with anyio.create_task_group() as tasks:
            for part in (self._loop, self._loop.reporter, self._loop.recorder):
                tasks.start_soon(part.run)
            for profile in self._engine.profiles.values():
                for plugin in profile.plugins:
                    if overrides(type(plugin), "run"):
                        tasks.start_soon(supervise, plugin, self._client)

    async def _heed_signals(self, everything: anyio.CancelScope) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            log.info("stopping", signal=(await anext(signals)).name)
            self._stopping.set()
            await anext(signals)
            everything.cancel()

    async def _finish(self) -> None:
        """The watches run on meanwhile: they settle a binding whose reply was lost."""
        loop = self._loop
        loop.stop_popping()
        with anyio.move_on_after(SETTLE_SECONDS):
            await loop.binder.settle()
            await loop.evictor.settle()
        with anyio.move_on_after(FLUSH_SECONDS):
            while True:
                await anyio.sleep(0.02)  # The loop first hands out the last bindings' events.
                if not (loop.reporter.backlog or loop.recorder.backlog):
                    return
