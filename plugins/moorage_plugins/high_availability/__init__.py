"""The plugin HighAvailability, in `plugin.py`, and the helpers that only it uses."""

from moorage_plugins.high_availability.plugin import HighAvailability

__all__ = ["HighAvailability"]
