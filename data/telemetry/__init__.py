"""Read logs of temperature and power, as monitoring tools write them."""

from pulseplan.data.telemetry.series import LogOptions, Series, read_logs

__all__ = ["LogOptions", "Series", "read_logs"]
