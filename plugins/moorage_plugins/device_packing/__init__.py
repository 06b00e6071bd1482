"""Packing GPUs, so that little of them is left unusable."""

from moorage_plugins.device_packing.plugin import DevicePacking

__all__ = ["DevicePacking"]
