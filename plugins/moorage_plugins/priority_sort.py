"""Orders the queue."""

from moorage import Plugin, Pod


class PrioritySort(Plugin):
    """Higher priority first, then the older pod."""

    def queue_sort(self, pod: Pod) -> tuple[int, float]:
        created = pod.metadata.creation_timestamp
        return -pod.priority, created.timestamp() if created else 0
