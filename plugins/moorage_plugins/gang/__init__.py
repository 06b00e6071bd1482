"""The plugin Gang, in `plugin.py`, and the helpers that only it uses."""

from moorage_plugins.gang.plugin import Gang

__all__ = ["Gang"]
