"""The plugin Reservations."""

from moorage_plugins.reservations.plugin import Reservations

__all__ = ["Reservations"]
