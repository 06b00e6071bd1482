"""The plugin StableScheduling, in `plugin.py`, and the helpers that only it uses."""

from moorage_plugins.stable_scheduling.plugin import StableScheduling

__all__ = ["StableScheduling"]
