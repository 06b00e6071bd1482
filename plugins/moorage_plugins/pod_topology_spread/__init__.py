"""The plugin PodTopologySpread, in `plugin.py`, and the helpers that only it uses."""

from moorage_plugins.pod_topology_spread.plugin import PodTopologySpread

__all__ = ["PodTopologySpread"]
