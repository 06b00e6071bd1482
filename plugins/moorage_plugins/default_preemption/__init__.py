"""The plugin DefaultPreemption, in `plugin.py`, and the helpers that only it uses."""

from moorage_plugins.default_preemption.plugin import DefaultPreemption

__all__ = ["DefaultPreemption"]
