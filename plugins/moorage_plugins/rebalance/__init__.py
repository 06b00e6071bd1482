"""`moorage.dev/rebalance: auto`."""

from moorage_plugins.rebalance.plugin import Rebalance

__all__ = ["Rebalance"]
