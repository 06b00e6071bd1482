"""`moorage.dev/placement` and `moorage.dev/max-per`."""

from moorage_plugins.placement_tree.plugin import PlacementTree

__all__ = ["PlacementTree"]
