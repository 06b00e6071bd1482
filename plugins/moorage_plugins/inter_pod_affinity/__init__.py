"""The plugin InterPodAffinity, in `plugin.py`, and the helpers that only it uses."""

from moorage_plugins.inter_pod_affinity.plugin import InterPodAffinity

__all__ = ["InterPodAffinity"]
