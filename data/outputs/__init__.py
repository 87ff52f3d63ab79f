"""Decide which existing files a command may replace. Every command follows the same rule."""

from pulseplan.data.outputs.destination import Destination, paths_among

__all__ = ["Destination", "paths_among"]
