"""Paired differences between solvers."""

import numpy as np
import pandas as pd

from pulseplan.models.errors import InputError, suggest
from pulseplan.models.intervals import half_width

_PAIR = ["campaign", "seed"]


def paired(table: pd.DataFrame, against: str | None = None, confidence: float = 0.95) -> pd.DataFrame:
    """Each solver of a comparison beside one of them (by default the first), on the same campaigns and seeds.

    `difference` is the mean difference in value, as a share of that one's, and `low` to `high` is its Student interval.
    With several campaigns each counts once, since the seeds of one are not independent of each other. `wins` and
    `losses` count runs by the ranking: valid, then late jobs, then value.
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
    rows = {name: _beside(*own.align(runs[against], "inner", 0), confidence) for name, own in runs.items()}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="solver")).drop(against)


def _beside(own: pd.DataFrame, other: pd.DataFrame, confidence: float) -> dict[str, float]:
    change = own["value"] - other["value"]
    shares = (change / other["value"].abs()).mask(change == 0, 0.0).replace([np.inf, -np.inf], np.nan).dropna()
    by_campaign = shares.groupby("campaign").mean()
    samples = (by_campaign if len(by_campaign) > 1 else shares).to_numpy()
    mean, width = samples.mean() if len(samples) else np.nan, half_width(samples, confidence)
    more_late = own["late_jobs"].fillna(1e18) - other["late_jobs"].fillna(1e18)
    verdict = np.sign(more_late.where(more_late != 0, change.mask(change.abs() <= 1e-9 * other["value"].abs(), 0)))
    return {
        "pairs": len(shares),
        "difference": mean,
        "low": mean - width,
        "high": mean + width,
        "more_late_jobs": (own["late_jobs"] - other["late_jobs"]).mean(),
        "wins": int((verdict < 0).sum()),
        "losses": int((verdict > 0).sum()),
    }
