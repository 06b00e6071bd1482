"""Deletion costs, by which a ReplicaSet shrinks to the shape that its rules would give a smaller one."""

from moorage_plugins.deletion_costs.plugin import DeletionCosts

__all__ = ["DeletionCosts"]
