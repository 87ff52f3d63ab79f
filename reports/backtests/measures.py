"""The measures in which a backtest is told: money, energy and carbon."""

import math
from typing import NamedTuple

from pulseplan.models.backtest import BacktestFigures
from pulseplan.models.objective import FIGURE_OF
from pulseplan.reports.wording import unit_of


class Measure(NamedTuple):
    """One measure of the whole facility. All its amounts have the same decimals, so that columns of them line up."""

    name: str  # "cost", "energy" or "carbon", or the name of any other objective
    unit: str  # with a space before it. A cost has none if the campaign names no currency.
    decimals: int
    totals: dict[str, float]  # by the name of the row

    def number(self, amount: float) -> str:
        """Format an amount without its unit."""
        return f"{amount:z,.{self.decimals}f}"

    def text(self, amount: float) -> str:
        """Format an amount with its unit."""
        return self.number(amount) + self.unit

    def sign(self, amount: float) -> int:
        """Return 1 or -1 by an amount's sign, or 0 if it is too small to show."""
        shown = round(float(amount), self.decimals)
        return (shown > 0) - (shown < 0)

    def title(self, words: str) -> str:
        """Return a column's title with the unit."""
        return f"{words} ({self.unit.strip()})" if self.unit else words

    def saving(self, row: str = "online") -> float:
        """Return the total as it ran, less that of a row."""
        return self.totals["as_run"] - self.totals[row]


def objective_measure(figures: BacktestFigures) -> Measure:
    """Return the measure of the campaign's objective."""
    totals = {name: row.facility_value for name, row in figures.rows.items()}
    return _measure(figures, figures.campaign.objective, totals, figures.rows["as_run"].value)


def facility_measures(figures: BacktestFigures) -> dict[str, Measure]:
    """Return cost, energy and carbon by name, without those for which the campaign has no signal."""
    measures: dict[str, Measure] = {}
    for name in ("cost", "energy", "carbon"):
        figure = FIGURE_OF[name]
        totals = {row: getattr(own.facility, figure) for row, own in figures.rows.items()}
        if name == figures.campaign.objective:
            measures[name] = objective_measure(figures)
        elif math.isfinite(totals["as_run"]):
            measures[name] = _measure(figures, name, totals, getattr(figures.rows["as_run"].jobs, figure))
    return measures


def share_of(part: float, whole: float) -> float | None:
    """Return a share, or None if the whole is not positive, as it may be under negative prices."""
    return part / whole if whole > 0 else None


def _measure(figures: BacktestFigures, name: str, totals: dict[str, float], of_jobs: float) -> Measure:
    """Make a measure whose decimals show three digits of the jobs' part, or for money under 1,000 its cents."""
    decimals = min(max(2 - math.floor(math.log10(abs(of_jobs) or 100)), 0), 4)
    if name == "cost" and 0 < abs(of_jobs) < 1000:
        decimals = max(decimals, 2)
    return Measure(name, unit_of(figures.campaign, name), decimals, totals)
