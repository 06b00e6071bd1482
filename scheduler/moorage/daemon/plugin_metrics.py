"""Serves the metrics that plugins make in prometheus-client's default registry beside our own."""

from collections.abc import Iterator

import structlog
from prometheus_client import REGISTRY, Metric
from prometheus_client.registry import Collector

log = structlog.get_logger()


class WithPluginMetrics(Collector):
    """A plugin's collector that raises, or that takes a name of ours, must not spoil the scrape."""

    def __init__(self, own: Collector) -> None:
        self._own = own

    def collect(self) -> Iterator[Metric]:
        own = list(self._own.collect())
        yield from own
        taken = {family.name for family in own}
        try:
            yield from (family for family in REGISTRY.collect() if family.name not in taken)
        except Exception as error:
            log.error(
                "a plugin failed", error=f"collecting its metrics raised {type(error).__name__}: {error}"
            )
