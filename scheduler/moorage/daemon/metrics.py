"""Measures of each attempt, under kube-scheduler's names, labels and buckets so that its dashboards work."""

import platform
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version

from prometheus_client import (
    CollectorRegistry,
    Counter,
    GCCollector,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
)

RESULTS = ("scheduled", "unschedulable", "error")
REVIEW_RESULTS = ("admitted", "refused", "forwarded", "late", "malformed")
MOST_ATTEMPTS = 15


def _doubling(first: float, count: int) -> list[float]:
    return [first * 2**step for step in range(count)]


class Metrics:
    def __init__(self, profiles: Iterable[str]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        GCCollector(registry=registry)
        attempts = Counter(
            "scheduler_schedule_attempts_total",
            "Attempts, by result.",
            ["profile", "result"],
            registry=registry,
        )
        durations = Histogram(
            "scheduler_scheduling_attempt_duration_seconds",
            "Time that an attempt took, its binding included.",
            ["profile", "result"],
            buckets=_doubling(0.001, 15),
            registry=registry,
        )
        self._by_result = {
            (profile, result): (attempts.labels(profile, result), durations.labels(profile, result))
            for profile in profiles
            for result in RESULTS
        }
        self.algorithm = Histogram(
            "scheduler_scheduling_algorithm_duration_seconds",
            "Time taken to choose a node or to find none.",
            buckets=_doubling(0.001, 15),
            registry=registry,
        )
        self.preemptions = Counter(
            "scheduler_preemption_attempts", "Attempts that ended with a nomination.", registry=registry
        )
        self.reviews = Counter(
            "moorage_binding_reviews", "What became of the webhook's calls.", ["result"], registry=registry
        )
        for result in REVIEW_RESULTS:
            self.reviews.labels(result)
        self.review_seconds = Histogram(
            "moorage_binding_review_duration_seconds",
            "Time from a review's arrival to its answer.",
            buckets=(0.003, 0.01, 0.03, 0.1, 0.3, 1, 2),
            registry=registry,
        )
        self._plugins = Histogram(
            "scheduler_plugin_execution_duration_seconds",
            "Time that a plugin took at an extension point, in a sample of the attempts.",
            ["extension_point", "plugin", "status"],
            buckets=[0.00001 * 4**step for step in range(11)],
            registry=registry,
        )
        self.points = Histogram(
            "scheduler_framework_extension_point_duration_seconds",
            "Time that the plugins of an extension point took, in a sample of the attempts.",
            ["profile", "extension_point", "status"],
            buckets=_doubling(0.0001, 16),
            registry=registry,
        )
        self.refusals = Counter(
            "moorage_refusals",
            "Attempts that a plugin refused or failed.",
            ["profile", "plugin"],
            registry=registry,
        )
        self.polls = Counter(
            "moorage_polls", "Calls of plugins' poll.", ["profile", "plugin", "result"], registry=registry
        )
        build = Info("moorage_build", "The versions that run.", registry=registry)
        build.info({"version": version("moorage"), "python_version": platform.python_version()})
        self._waits = Histogram(
            "scheduler_pod_scheduling_sli_duration_seconds",
            "Time from a pod's entering the queue to its binding.",
            ["attempts"],
            buckets=_doubling(0.01, 20),
            registry=registry,
        )
        self._waits_after = cache(self._waits.labels)
        self._attempts_per_pod = Histogram(
            "scheduler_pod_scheduling_attempts",
            "Attempts that it took to bind a pod.",
            buckets=_doubling(1, 5),
            registry=registry,
        )

    def attempted(self, profile: str, result: str, seconds: float) -> None:
        count, duration = self._by_result[profile, result]
        count.inc()
        duration.observe(seconds)

    def plugin_took(self, point: str, plugin: str, status: str, seconds: float) -> None:
        self._plugins.labels(point, plugin, status).observe(seconds)

    def bound(self, attempts: int, seconds: float) -> None:
        self._attempts_per_pod.observe(attempts)
        self._waits_after(attempts if attempts < MOST_ATTEMPTS else f"{MOST_ATTEMPTS}+").observe(seconds)
