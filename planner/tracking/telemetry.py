"""The measured temperatures and power of jobs, from the logs of their GPUs. An audit compares them with the model.

An *attempt* gives the nodes on which a job really ran, with its start and its end.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pulseplan.data.calibration.fleet import node_of
from pulseplan.data.telemetry import Series
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.tracking.attempts import Attempt

_LEAST_COVER = 0.9  # of a job's time that its readings must span
_GAP_STEPS = 10  # a pause of more than this many median intervals is a gap in the log


class Telemetry:
    """The GPUs' logs by node, with times that count from the campaign's start."""

    def __init__(self, campaign: Campaign, logs: Sequence[Series], attempts: Sequence[Attempt]) -> None:
        self._campaign = campaign
        parts: dict[tuple[str, str], list[pd.DataFrame]] = defaultdict(list)  # by node and GPU
        for series in logs:
            if not series.is_dated:
                raise InputError(
                    f"{series.path}: its times are not dates, so they cannot be set beside the jobs'; log `timestamp`"
                )
            readings = series.readings.reindex(columns=["temperature", "power", "inlet"])
            readings.index -= campaign.start.timestamp()
            parts[node_of(series, campaign.cluster.nodes.index_of), series.gpu].append(readings)
        self._gpus_of: dict[str, list[pd.DataFrame]] = defaultdict(list)
        for (node, _), own in parts.items():
            self._gpus_of[node].append(pd.concat(own).sort_index())
        if logs and all(math.isnan(self.peak_c(attempt)) for attempt in attempts):
            message = "the telemetry covers no job whole; check its nodes, and name its time zone with --timezone"
            warnings.warn(message, PulseplanWarning, stacklevel=3)

    def peak_c(self, attempt: Attempt) -> float:
        """Return the peak temperature of any GPU on the attempt's nodes, which is the figure that the model predicts.

        It is NaN unless the logs cover all those nodes.
        """
        peaks_c = [
            max((np.max(each) for each in self._covering(node, "temperature", attempt)), default=math.nan)
            for node in attempt.nodes
        ]
        return float(np.max(peaks_c))

    def gpu_energy_j(self, attempt: Attempt) -> float:
        """Return the energy of all GPUs on the attempt's nodes while it ran. It is NaN unless the logs cover each."""
        nodes, power_w = self._campaign.cluster.nodes, 0.0
        for node in attempt.nodes:
            logs = self._covering(node, "power", attempt)
            if not logs or len(logs) != nodes.gpus[nodes.index_of[node]]:
                return math.nan
            means_w = [np.trapezoid(log, log.index) / np.ptp(log.index) for log in logs]
            power_w += sum(means_w)
        return power_w * (attempt.end_s - attempt.start_s)

    def logs(self, node: str, field: str, until_s: float) -> list["pd.Series[float]"]:
        """Return each of a node's GPUs' readings of a field, by time, from the campaign's start to `until_s`."""
        found = (readings[field].loc[0.0:until_s].dropna() for readings in self._gpus_of.get(node, ()))
        return [each[~each.index.duplicated()] for each in found if len(each)]

    def _covering(self, node: str, field: str, attempt: Attempt) -> list["pd.Series[float]"]:
        """Return the readings during an attempt, for each of the node's GPUs whose log covers enough of it."""
        found = []
        for readings in self._gpus_of.get(node, ()):
            first, end = readings.index.searchsorted([attempt.start_s, attempt.end_s])
            if len(during := readings[field].iloc[first:end].dropna()) > 1:
                steps_s = np.diff(during.index)
                usual_step_s = np.median(steps_s)
                # The first and the last reading may each lie one step inside the attempt.
                covered_s = steps_s[steps_s <= _GAP_STEPS * usual_step_s].sum() + 2 * usual_step_s
                if covered_s >= _LEAST_COVER * (attempt.end_s - attempt.start_s):
                    found.append(during)
        return found
