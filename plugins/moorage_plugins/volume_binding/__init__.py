"""The plugin VolumeBinding, in `plugin.py`, and the helpers that only it uses."""

from moorage_plugins.volume_binding.plugin import VolumeBinding

__all__ = ["VolumeBinding"]
