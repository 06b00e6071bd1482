"""The HTTP calls to extenders."""
