"""What a plan is reported beside: the baselines that it saves against, and the bound that it falls short of."""

import math
from dataclasses import dataclass

from pulseplan.models.replay import Replay
from pulseplan.models.replay.result import MEASURE_OF


@dataclass(frozen=True)
class Baseline:
    """A baseline's replayed figures, work past the horizon included. They are None if it could not be built."""

    value: float | None
    late_jobs: int | None
    clock_mhz: float | None
    fits_horizon: bool


@dataclass(frozen=True)
class Saving:
    """What a plan saves against a baseline. All three are negative if the plan does worse."""

    amount: float  # in the unit of `value`
    share_of_value: float | None  # None if the baseline's value is 0
    share_of_facility: float | None  # None for makespan or a weighted sum, or if the facility's total is 0


def saving(replay: Replay, baseline: Baseline) -> Saving | None:
    """None if there is no baseline, or if the plan is invalid: leaving work undone is no saving.

    The facility's total is the empty cluster's over the horizon plus the baseline's value. Shares are of a total's
    size, so that they keep the sign of the amount when prices are negative.
    """
    if baseline.value is None or not replay.valid or math.isnan(amount := baseline.value - replay.value):
        return None
    if replay.objective not in MEASURE_OF:
        return Saving(amount, _share(amount, baseline.value), None)
    empty_cluster = float(replay.totals[MEASURE_OF[replay.objective]]["empty_cluster"])
    return Saving(amount, _share(amount, baseline.value), _share(amount, empty_cluster + baseline.value))


def gap(replay: Replay, lower_bound: float | None) -> float | None:
    """How far the value may be above the best possible, as a share of it. The bound is for plans without late jobs."""
    if lower_bound is None or not replay.valid or replay.late_jobs:
        return None
    return 0.0 if replay.value == lower_bound else _share(replay.value - lower_bound, replay.value)


def _share(amount: float, total: float) -> float | None:
    return amount / abs(total) if total else None
