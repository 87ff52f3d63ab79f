"""`pulseplan.paired`: paired differences between the solvers of a comparison."""

import numpy as np
import pandas as pd

from pulseplan.models.errors import InputError, suggest
from pulseplan.models.intervals import half_width
from pulseplan.models.lateness import criteria_of

_PAIR = ["campaign", "seed"]  # what two runs must share to be compared
_INVALID_LATE = 1e18  # the late jobs of an invalid run, so that it loses to every valid one
_TIE = 1e-9  # values within this share of each other are equal


def paired(table: pd.DataFrame, against: str | None = None, confidence: float = 0.95) -> pd.DataFrame:
    """Compare each solver with a reference solver, on the same campaigns and seeds.

    With several campaigns each counts as one sample, since the seeds of one campaign are not independent of each other.

    Args:
        table: The table that `compare` returns, or some of its rows.
        against: The reference solver's name. The default is the first in the table.
        confidence: The confidence level of the interval.

    Returns:
        A row for each other solver. `difference` is the mean difference in value, as a share of the reference's, over
        `pairs` pairs of runs, and `low` to `high` is its Student's t interval. `more_late_jobs` is the mean difference
        in late jobs. `wins` and `losses` count runs by validity, and then as schedules rank. An invalid run has NaN for
        its value and late jobs, so its pair is left out of `pairs` and the means. Two invalid runs tie.

    Raises:
        InputError: If the table is not from `compare`, repeats a run or lacks the reference, or the confidence is not
            between 0 and 1.
    """
    if not isinstance(table, pd.DataFrame) or not {*_PAIR, "solver", "value", "late_jobs"} <= set(table) or table.empty:
        raise InputError("paired takes the table that compare returns, or some of its rows")
    if not 0 < confidence < 1:
        raise InputError(f"the confidence is {confidence!r}; give a share such as 0.95")
    if table.duplicated([*_PAIR, "solver"]).any():
        raise InputError("the table has a solver twice for one campaign and seed; rename one of them")
    runs = dict(iter(table.astype({"late_jobs": float}).set_index(_PAIR).groupby("solver", sort=False)))
    against = table["solver"].iloc[0] if against is None else against
    if against not in runs:
        raise InputError(f"the comparison has no solver {against!r}; {suggest(str(against), map(str, runs))}")
    rows = {name: _difference(*own.align(runs[against], "inner", 0), confidence) for name, own in runs.items()}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="solver")).drop(against)


def _difference(own: pd.DataFrame, other: pd.DataFrame, confidence: float) -> dict[str, float]:
    """Return one solver's row of `paired`, from its runs and the reference's, which are aligned pair by pair."""
    change = own["value"] - other["value"]
    shares = (change / other["value"].abs()).mask(change == 0, 0.0)
    shares = shares.replace([np.inf, -np.inf], np.nan).dropna()  # a run is invalid, or the reference's value is 0
    by_campaign = shares.groupby("campaign").mean()
    samples = (by_campaign if len(by_campaign) > 1 else shares).to_numpy()
    mean = samples.mean() if len(samples) else np.nan
    width = half_width(samples, confidence)
    invalid = {"late_weight": _INVALID_LATE}
    later = criteria_of(own).fillna(invalid) - criteria_of(other).fillna(invalid)
    more_late, more_lateness = later["late_weight"].round(9), later["weighted_lateness_s"].round(6).fillna(0)
    more_value = change.mask(change.abs() <= _TIE * other["value"].abs(), 0)
    # The first figure that differs decides, and below 0 is a win.
    verdict = np.sign(more_late.where(more_late != 0, more_lateness.where(more_lateness != 0, more_value)))
    return {
        "pairs": len(shares),
        "difference": mean,
        "low": mean - width,
        "high": mean + width,
        "more_late_jobs": (own["late_jobs"] - other["late_jobs"]).mean(),
        "wins": int((verdict < 0).sum()),
        "losses": int((verdict > 0).sum()),
    }
