"""What a plugin answers when asked which other pods can matter to its filter."""

from collections.abc import Collection, Hashable
from typing import NamedTuple


class Contention(NamedTuple):
    """Keys of the plugin's own choosing, such as host ports.

    Another pod can make the filter refuse this one only if it `takes` a key that this one avoids. Naming too
    many keys costs time. Naming too few lets a pod take held room, or keeps it from preempting.
    """

    takes: Collection[Hashable] = ()  # It must depend on the pod alone.
    avoids_on_node: Collection[Hashable] = ()  # Only pods on the same node can be in the way.
    avoids_anywhere: Collection[Hashable] = ()  # Pods on other nodes can, too.
