"""What a plugin may ask of the scheduler that runs it."""

from typing import Protocol

from moorage.model.pod import Pod


class Scheduler(Protocol):
    """A plugin's `self.scheduler`. Every call returns at once; what needs I/O is carried out afterwards."""

    @property
    def now(self) -> float:
        """Seconds since 1970. Use it rather than the system's clock, which tests and `simulate` replace."""

    def activate(self, pod: Pod) -> None:
        """Try a waiting pod again now, with no backoff."""

    def allow(self, pod: Pod) -> None:
        """End the wait that this plugin's `permit` began."""

    def reject(self, pod: Pod, reason: str) -> None:
        """Refuse a pod that waits in `permit`, and free its room."""

    def warn(self, pod: Pod, reason: str, note: str) -> None:
        """Put a warning event on the pod. `reason` is one CamelCase word."""
