"""The plugin TeamQuotas."""

from moorage_plugins.team_quotas.plugin import TeamQuotas

__all__ = ["TeamQuotas"]
