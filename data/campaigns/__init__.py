"""Check a campaign's files, or the same keys and tables in memory, and turn them into a Campaign."""

from pulseplan.data.campaigns.loading import build_campaign, load

__all__ = ["build_campaign", "load"]
