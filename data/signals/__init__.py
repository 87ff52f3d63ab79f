"""Import downloads of prices, carbon intensity and weather into a campaign's signals table."""

from pulseplan.data.signals.importing import import_signals

__all__ = ["import_signals"]
