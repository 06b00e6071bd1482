"""The plugin DynamicResources, in `plugin.py`, and the helpers that only it uses."""

from moorage_plugins.dynamic_resources.plugin import DynamicResources

__all__ = ["DynamicResources"]
