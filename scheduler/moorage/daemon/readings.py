"""Metrics that are read off the daemon's parts at each scrape, and so cost nothing per pod."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from yarl import URL

from moorage.daemon.longest import Longest
from moorage.daemon.loop import Loop
from moorage.engine.engine import Engine
from moorage.kube.client import ApiClient
from moorage.kube.mirror import Mirror


@dataclass(eq=False)
class Readings(Collector):
    engine: Engine
    longest_step: Longest
    client: ApiClient
    loop: Loop
    mirrors: Sequence[Mirror]
    lease_name: str
    leading: Callable[[], bool]

    def collect(self) -> Iterator[Metric]:
        yield from self._engine()
        yield GaugeMetricFamily(
            "moorage_longest_step_seconds",
            "The longest that an attempt or an event held the loop, in the last five minutes.",
            self.longest_step.seconds,
        )
        findings = self.loop.risk_watch.counts
        yield _family("moorage_findings", "Findings of groups that use our rules.", "kind severity", findings)
        yield from self._writes()
        yield from self._watches()
        status = {self.lease_name: int(self.leading())}
        yield _family("leader_election_master_status", "1 on the leader, 0 on a standby.", "name", status)

    def _engine(self) -> Iterator[Metric]:
        queue, cluster = self.engine.queue, self.engine.cluster
        yield _family("scheduler_pending_pods", "Pods in each part of the queue.", "queue", queue.counts())
        yield _family(
            "scheduler_queue_incoming_pods_total", "Pods put in the queue.", "queue event", queue.incoming
        )
        yield _family(
            "scheduler_unschedulable_pods",
            "Pods that a plugin keeps waiting.",
            "profile plugin",
            self.engine.refused_by,
        )
        yield _family(
            "moorage_waiting_pods",
            "Pods that have waited 5 s for a plugin or an extender.",
            "point",
            self.engine.waits.counts(),
        )
        polls = self.engine.polls
        stale = {(each.scheduler.profile, each.name): int(polls.is_stale(each)) for each in polls.plugins}
        yield _family(
            "moorage_plugin_data_stale", "1 while a plugin has no fresh data.", "profile plugin", stale
        )
        sizes = {
            "nodes": len(cluster.nodes),
            "pods": len(cluster.pods),
            "assumed_pods": self.engine.assumed_pods,
        }
        yield _family("scheduler_cache_size", "Objects in the cluster state.", "type", sizes)
        yield GaugeMetricFamily(
            "moorage_pods_unseen_by_autoscalers",
            "Pods that only rules which autoscalers do not know hold back.",
            len(self.engine.unseen_by_autoscalers),
        )
        yield CounterMetricFamily(
            "moorage_node_overfills_total",
            "Pods whose binding booked room a second time.",
            self.engine.overfills.count,
        )
        yield CounterMetricFamily(
            "moorage_unreviewed_bindings_total",
            "Other schedulers' pods that were bound without the leader's having admitted them.",
            self.engine.unreviewed_bindings,
        )

    def _writes(self) -> Iterator[Metric]:
        server, loop = self.client.server, self.loop
        host = URL(server.credentials.current.server).raw_authority
        requests = {(code or "<error>", host, method): n for (method, code), n in server.requests.items()}
        yield _family(
            "rest_client_requests_total", "Requests to the API server.", "code host method", requests
        )
        pending = {name: lane.load for name, lane in self.client.lanes.items()}
        pending |= {"status": len(loop.reporter.backlog), "event": loop.recorder.unwritten}
        yield _family("moorage_pending_writes", "Requests waiting or in flight.", "lane", pending)
        slow = {name: len(lane.slow) for name, lane in self.client.lanes.items()}
        yield _family("moorage_slow_namespaces", "Namespaces whose requests take long.", "lane", slow)
        yield CounterMetricFamily(
            "moorage_evictions_total", "Pods evicted by preemption.", loop.evictor.evicted
        )
        yield _family("moorage_events_total", "What became of events.", "outcome", loop.recorder.outcomes)

    def _watches(self) -> Iterator[Metric]:
        by_kind: dict[str, list[Mirror]] = {}  # Plugins may each have a type of their own for one kind.
        for mirror in self.mirrors:
            by_kind.setdefault(mirror.type.kind.name, []).append(mirror)

        def family(name: str, text: str, read: Callable[[list[Mirror]], float]) -> Metric:
            return _family(name, text, "kind", {kind: read(mirrors) for kind, mirrors in by_kind.items()})

        yield family(
            "moorage_lists_total",
            "Whole lists read.",
            lambda mirrors: sum(each.counts["lists"] for each in mirrors),
        )
        yield family(
            "moorage_undecodable_objects_total",
            "Objects that could not be decoded.",
            lambda mirrors: sum(each.counts["undecodable"] for each in mirrors),
        )
        yield family(
            "moorage_unreadable_objects",
            "Objects whose latest version cannot be decoded.",
            lambda mirrors: max(len(each.unreadable) for each in mirrors),
        )
        yield family(
            "moorage_watch_failing_seconds",
            "For how long lists or watches have kept failing.",
            lambda mirrors: max(each.failures.seconds for each in mirrors),
        )


def _family(name: str, text: str, labels: str, values: Mapping[Any, float]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(name, text, labels=labels.split())
    for key, value in values.items():
        family.add_metric([str(part) for part in (key if isinstance(key, tuple) else (key,))], value)
    return family
