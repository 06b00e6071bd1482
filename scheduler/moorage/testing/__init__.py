"""For testing plugins: a harness around the engine, and short ways to write nodes and pods."""

from moorage.framework.config import ConfigError
from moorage.testing.harness import Harness
from moorage.testing.manifests import container, node, pod
from moorage.testing.missing_hints import MissingHint

__all__ = ["ConfigError", "Harness", "MissingHint", "container", "node", "pod"]
