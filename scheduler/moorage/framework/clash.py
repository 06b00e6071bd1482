"""What a plugin answers when asked whether a pod's room was booked twice."""

from collections.abc import Collection
from typing import NamedTuple

from moorage.model.pod import Pod


class Clash(NamedTuple):
    """Pods that are placed, and cannot all stay where they are."""

    problem: str  # Such as "host port 80/TCP is used twice". Other tenants read it, so it names no pod.
    pods: Collection[Pod]  # Those that have a part in it. The pod that was asked about may be left out.
    refusable: bool = True  # False if what was booked twice stays so even if the pod is never bound.
