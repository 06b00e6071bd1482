"""For testing plugins: a harness around the engine, and short ways to write nodes and pods."""

from moorage.testing.harness import Harness
from moorage.testing.manifests import container, node, pod

__all__ = ["Harness", "container", "node", "pod"]
