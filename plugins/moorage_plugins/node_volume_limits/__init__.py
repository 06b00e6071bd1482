"""The plugin NodeVolumeLimits, in `plugin.py`, and the helpers that only it uses."""

from moorage_plugins.node_volume_limits.plugin import NodeVolumeLimits

__all__ = ["NodeVolumeLimits"]
