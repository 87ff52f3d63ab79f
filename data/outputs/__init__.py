"""The one rule for which files a command may replace."""

from pulseplan.data.outputs.destination import Destination, paths_among

__all__ = ["Destination", "paths_among"]
