"""Turns a KubeSchedulerConfiguration, the flags and the installed plugins into checked settings."""

from moorage.framework.config.errors import ConfigError
from moorage.framework.config.load import load_settings
from moorage.framework.config.settings import PluginSettings, ProfileSettings, Settings

__all__ = ["ConfigError", "PluginSettings", "ProfileSettings", "Settings", "load_settings"]
