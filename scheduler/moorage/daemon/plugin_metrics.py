"""Serves the metrics that plugins make in prometheus-client's default registry beside our own."""

from collections.abc import Iterator

import structlog
from prometheus_client import REGISTRY, Metric
from prometheus_client.registry import Collector

from moorage.model.text import error_text

log = structlog.get_logger()


class WithPluginMetrics(Collector):
    """A plugin's collector that raises, or that takes a name of ours, must not spoil the scrape."""

    def __init__(self, own: Collector) -> None:
        self._own = own

    def collect(self) -> Iterator[Metric]:
        own = list(self._own.collect())
        yield from own
        taken = {family.name for family in own}
        # One at a time, which the registry has no public way to do.
        for collector, names in list(REGISTRY._collector_to_names.items()):
            try:
                yield from (family for family in collector.collect() if family.name not in taken)
            except Exception as error:
                metric = min(names, default=type(collector).__name__)
                log.error("a plugin failed", error=f"collecting {metric} raised {error_text(error)}")
