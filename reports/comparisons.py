"""Solvers side by side, from the table of a comparison, and the front of a trade-off."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from pulseplan.models.campaign import VALUE_UNITS
from pulseplan.models.errors import InputError, suggest
from pulseplan.reports.style import BLUE, GRID, INK, PALETTE, plain_text, prepare

_MARKERS = "osD^vP*X"
_FRONT_LABELS = {"energy_kwh": "Energy (kWh)", "cost": "Cost (currency)", "carbon_kg": "Carbon (kg CO2)"}
_FRONT_LABELS |= {"makespan_s": "Makespan (s)"}


def plot_convergence(table: pd.DataFrame, ax: Axes | None = None, campaign: str | None = None) -> Axes:
    """Each run's best plan so far, dotted while it has late jobs, above the best bound. One campaign: the first."""
    ax, runs = prepare(ax), _of_campaign(table, campaign)
    for name, own, colour, marker in _by_solver(runs):
        for number, (history, runtime_s) in enumerate(zip(own["history"], own["runtime_s"], strict=True)):
            times_s, values, late_jobs = np.array([*history, (runtime_s, *history[-1][1:])]).T
            ax.step(times_s, values, where="post", color=colour, linestyle=":", linewidth=1)
            ax.step(times_s, np.where(late_jobs == 0, values, np.nan), where="post", color=colour)
            ax.plot(runtime_s, values[-1], marker, color=colour, label=None if number else name)
    _log_time(ax, "Time (s)")
    return _finished(ax, runs)


def plot_quality(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each run's distance from its campaign's best bound, against its time to that plan. Hollow ones have late jobs."""
    ax, runs = prepare(ax), _valid(table)
    bound = runs.groupby("campaign")["lower_bound"].transform("max")
    runs = runs.assign(excess=100 * (runs["value"] - bound) / runs["value"].abs())
    for name, own, colour, marker in _by_solver(runs):
        _scatter(ax, own["time_to_best_s"], own["excess"], own, colour, marker, name)
    _log_time(ax, "Time to the best plan (s)")
    ax.set_ylabel("Above the bound (% of the value)")
    ax.grid(axis="y", color=GRID)
    ax.legend(frameon=False)
    return ax


def plot_spread(table: pd.DataFrame, ax: Axes | None = None, campaign: str | None = None) -> Axes:
    """Each seed's value, and their median. Hollow ones have late jobs. One campaign: the first."""
    ax, runs, names = prepare(ax), _of_campaign(table, campaign), list[str]()
    for name, own, colour, marker in _by_solver(runs):
        across = len(names) + np.linspace(-0.2, 0.2, len(own) + 2)[1:-1]
        _scatter(ax, across, own["value"], own, colour, marker, None)
        ax.hlines(own["value"].median(), len(names) - 0.3, len(names) + 0.3, color=colour)
        names.append(name)
    ax.set_xticks(range(len(names)), names)
    ax.set_xlabel("Solver")
    return _finished(ax, runs)


def plot_front(points: pd.DataFrame, ax: Axes | None = None, label: str | None = None) -> Axes:
    """`points` is a front's `to_frame()`. Several fronts may share the axes."""
    ax = prepare(ax)
    first, second = points.columns[:2]
    colour = PALETTE[len(ax.lines) % len(PALETTE)] if ax.lines else BLUE
    ax.step(points[first], points[second], where="post", color=colour, marker="o", label=label and plain_text(label))
    ax.set(xlabel=_FRONT_LABELS[first], ylabel=_FRONT_LABELS[second])
    ax.grid(color=GRID)
    if label:
        ax.legend(frameon=False)
    return ax


def _valid(table: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame) or "valid" not in table or not table["valid"].any():
        raise InputError("there is nothing to draw; give a table from compare with a valid run in it")
    return table[table["valid"]]


def _of_campaign(table: pd.DataFrame, name: str | None) -> pd.DataFrame:
    runs = _valid(table)
    if name is not None and name not in set(runs["campaign"]):
        raise InputError(f"no valid run is of the campaign {name!r}; {suggest(str(name), runs['campaign'].unique())}")
    return runs[runs["campaign"] == (runs["campaign"].iloc[0] if name is None else name)]


def _by_solver(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, str, str]]:
    for (name, own), colour, marker in zip(runs.groupby("solver", sort=False), cycle(PALETTE), cycle(_MARKERS)):
        yield plain_text(str(name)), own, colour, marker


def _scatter(
    ax: Axes,
    across: "pd.Series[float] | np.ndarray",
    up: "pd.Series[float]",
    runs: pd.DataFrame,
    colour: str,
    marker: str,
    name: str | None,
) -> None:
    faces = ["none" if late else colour for late in runs["late_jobs"]]
    ax.scatter(across, up, marker=marker, facecolors=faces, edgecolors=colour, label=name)


def _finished(ax: Axes, runs: pd.DataFrame) -> Axes:
    if runs["lower_bound"].notna().any():
        ax.axhline(runs["lower_bound"].max(), color=INK, linestyle="--", linewidth=1, label="Lower bound")
    objective = runs["objective"].iloc[0]
    ax.set_ylabel(f"{objective.capitalize()} ({VALUE_UNITS[objective]})")
    ax.grid(axis="y", color=GRID)
    ax.legend(frameon=False)
    return ax


def _log_time(ax: Axes, label: str) -> None:
    ax.set(xscale="log", xlabel=label)
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
