"""The daemon from start to stop: follow the cluster, schedule once it is known, and finish what was begun."""

import signal
from importlib.util import find_spec
from pathlib import Path
from time import monotonic

import anyio
import structlog
from anyio.abc import TaskGroup

from moorage.daemon import logs, memory
from moorage.daemon.address import Listening
from moorage.daemon.background import supervise
from moorage.daemon.leadership import Leadership
from moorage.daemon.loop import Loop
from moorage.daemon.metrics import Metrics
from moorage.daemon.plugin_metrics import WithPluginMetrics
from moorage.daemon.pollers import Pollers
from moorage.daemon.readings import Readings
from moorage.daemon.routes import serving
from moorage.daemon.store import EngineStore
from moorage.framework.config import Settings
from moorage.framework.hooks import overrides
from moorage.kube.client import ApiClient
from moorage.kube.credentials import Credentials
from moorage.kube.mirror import Mirror
from moorage.kube.pool import Server
from moorage.kube.timing import Timeouts
from moorage.kube.version import server_version
from moorage.model.node import Node
from moorage.model.pod import Pod

log = structlog.get_logger()

# With settling and giving the Lease back, it stays inside a pod's default grace period of 30 s.
FLUSH_SECONDS = 5
FIRST_POLL_SECONDS = (
    2  # Waiting spares pods a refusal, but a poll that hangs must not hold up all the others.
)
UNGUARDED = "on shared nodes they can take the room of a pod that was just bound, of a preemptor or of a seat"


def run(
    settings: Settings,
    kubeconfig: Path | None,
    listening: Listening,
    timeouts: Timeouts,
    log_level: str = "info",
) -> int:
    """Gives the exit code. Bad input raises ConfigError, CredentialsError or ListenError."""
    logs.configure(log_level)
    memory.tune()
    options = {"use_uvloop": find_spec("uvloop") is not None}
    return anyio.run(_run, settings, kubeconfig, listening, timeouts, backend_options=options)


async def _run(settings: Settings, kubeconfig: Path | None, listening: Listening, timeouts: Timeouts) -> int:
    store = EngineStore(settings)
    credentials = await Credentials.load(kubeconfig)
    connection = settings.client_connection
    async with ApiClient(Server(credentials, timeouts), connection.qps, connection.burst) as client:
        daemon = Daemon(store, client, settings, listening)
        async with serving(
            listening.routes, WithPluginMetrics(daemon.metrics.registry), daemon.stuck, daemon.unready
        ):
            log.info("starting", server=credentials.current.server, profiles=list(store.engine.profiles))
            for warning in settings.warnings:
                log.warning(warning)
            return await daemon.run()


class Daemon:
    def __init__(
        self, store: EngineStore, client: ApiClient, settings: Settings, listening: Listening
    ) -> None:
        self._engine = engine = store.engine
        self._client = client
        self.metrics = Metrics(engine.profiles)
        self._loop = Loop(store, client, self.metrics)
        self._pollers = Pollers(store, client, self.metrics)
        self._mirrors = [
            Mirror(
                client.watches,
                watch,
                store,
                gaps=engine.gaps,
                raw=bool(settings.extenders) and watch.kind in (Pod, Node),
            )
            for watch in engine.watches
        ]
        self._stopping = anyio.Event()
        self._everything = anyio.CancelScope()
        self._starting = anyio.CancelScope()
        self._plugin_tasks = anyio.CancelScope()
        election = settings.leader_election
        self._leadership = Leadership(client, election, self._abort) if election.leader_elect else None
        lease = self._leadership.election if self._leadership else None
        self._webhook = None
        if listening.webhook:
            from moorage.daemon.webhook.server import Webhook  # Its libraries are slow to load.

            self._webhook = Webhook(*listening.webhook, store, lease, client.server, self.metrics)
        self.metrics.registry.register(
            Readings(
                engine,
                store.longest_step,
                client,
                self._loop,
                self._mirrors,
                election.resource_name,
                self._leading,
            )
        )

    def stuck(self) -> str:
        seconds = monotonic() - self._loop.turned_at
        if seconds < self._client.server.timeouts.stuck:
            return ""
        return f"the scheduling loop has been stuck for {seconds:.0f} s"

    def unready(self) -> str:
        if self._stopping.is_set():
            return "stopping"
        unlisted = [mirror.type.kind.plural for mirror in self._mirrors if not mirror.settled.is_set()]
        if unlisted:
            return f"waiting for the first list of {', '.join(unlisted)}"
        if untried := list(self._pollers.untried):
            return f"waiting for the first poll of {', '.join(untried)}"
        for mirror in self._mirrors:
            seconds = mirror.failures.seconds
            if mirror.type in (Pod, Node) and seconds >= self._client.server.timeouts.failing_watch:
                return f"the watch of {mirror.type.kind.plural} has been failing for {seconds:.0f} s"
        return ""

    async def run(self) -> int:
        loop = self._loop
        try:
            with self._everything:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._heed_signals)
                    tasks.start_soon(memory.keep_trimmed)
                    tasks.start_soon(self._client.server.credentials.keep_fresh)
                    for mirror in self._mirrors:
                        tasks.start_soon(mirror.run)
                    for part in (loop, loop.reporter, loop.recorder, loop.scales):
                        tasks.start_soon(part.run)
                    self._start_webhook(tasks)
                    tasks.start_soon(self._start, tasks)
                    await self._stopping.wait()
                    await self._finish()
                    tasks.cancel_scope.cancel()
        finally:
            unsettled = len(loop.binder.tasks)
            self._abort()
            await loop.extenders.client.close()
            if self._leadership:
                await self._leadership.election.lane.close()
        unwritten = len(loop.reporter.backlog) + loop.recorder.unwritten
        log.info("stopped", unsettled_bindings=unsettled, unwritten=unwritten)
        return 1 if self._leadership and self._leadership.lost else 0

    def _start_webhook(self, background: TaskGroup) -> None:
        if self._webhook:
            background.start_soon(self._webhook.run)
        if reason := self._webhook.certificate.trouble if self._webhook else "--webhook-listen is not set":
            log.warning("other schedulers' bindings are not vetted", reason=reason, unguarded=UNGUARDED)

    def _leading(self) -> bool:
        return self._leadership.election.leading if self._leadership else self._engine.started

    def _abort(self) -> None:
        self._everything.cancel()
        self._loop.stop_popping()
        self._loop.binder.tasks.abandon()
        self._loop.evictor.tasks.abandon()
        self._loop.extenders.tasks.abandon()

    async def _start(self, background: TaskGroup) -> None:
        """Nothing is written to the cluster before this."""
        with self._starting:
            for mirror in self._mirrors:
                await mirror.settled.wait()
            background.start_soon(self._pollers.run)
            with anyio.move_on_after(FIRST_POLL_SECONDS):
                await self._pollers.all_tried.wait()
            memory.tune(len(self._engine.cluster.nodes))
            log.info("ready", nodes=len(self._engine.cluster.nodes), pods=len(self._engine.cluster.pods))
            unfenced = []
            if self._leadership:
                unfenced = await self._leadership.win(background, self._mirrors, self._engine)
            self._loop.start(await server_version(self._client.watches), unfenced)
            log.info("scheduling")
            background.start_soon(self._run_plugins)

    async def _run_plugins(self) -> None:
        with self._plugin_tasks:
            async with anyio.create_task_group() as tasks:
                if self._engine.follows_groups:
                    tasks.start_soon(self._loop.risk_watch.run)
                for profile in self._engine.profiles.values():
                    for plugin in profile.plugins:
                        if overrides(type(plugin), "run"):
                            tasks.start_soon(supervise, plugin, self._client)

    async def _heed_signals(self) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            log.info("stopping", signal=(await anext(signals)).name)
            self._stopping.set()
            await anext(signals)
            self._everything.cancel()

    async def _finish(self) -> None:
        """The watches run on meanwhile: they settle a binding whose reply was lost."""
        loop = self._loop
        self._starting.cancel()
        loop.stop_popping()
        with anyio.move_on_after(self._client.server.timeouts.settle):
            await loop.binder.settle()
            await loop.evictor.tasks.settle()
        if self._leadership:
            self._plugin_tasks.cancel()
            await self._leadership.resign(loop.binder.in_doubt)
        with anyio.move_on_after(FLUSH_SECONDS):
            while True:
                await anyio.sleep(0.02)  # The loop first hands out the last bindings' events.
                if not self._leading():  # The next leader attempts these pods, and says why they wait.
                    loop.reporter.backlog.clear()
                if not (loop.reporter.backlog or loop.recorder.unwritten):
                    return
