"""Plots that compare solvers, from the table that `compare` returns, and the plot of a Pareto front."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from pulseplan.models.errors import InputError, suggest
from pulseplan.models.objective import VALUE_UNITS
from pulseplan.reports.style import BLUE, GRID, INK, PALETTE, plain_text, prepare

_MARKERS = "osD^vP*X"
_FRONT_LABELS = {
    "energy_kwh": "Energy (kWh)",
    "cost": "Cost (currency)",
    "carbon_kg": "Carbon (kg CO2)",
    "makespan_s": "Makespan (s)",
}


def plot_convergence(table: pd.DataFrame, ax: Axes | None = None, campaign: str | None = None) -> Axes:
    """Plot the value of each valid run's best plan over time, with the best lower bound.

    A line is dotted while its plan has late jobs.

    Args:
        table: The table that `compare` returns.
        ax: The matplotlib axes to draw on. By default, those of a new figure.
        campaign: The name of the campaign to show. By default, the first that has a valid run.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: If the table has no valid run of that campaign.
    """
    ax = prepare(ax)
    runs = _of_campaign(table, campaign)
    for name, solver_runs, colour, marker in _by_solver(runs):
        for number, (history, runtime_s) in enumerate(
            zip(solver_runs["history"], solver_runs["runtime_s"], strict=True)
        ):
            # A history has (time, value, late jobs) for each better plan. The last is repeated at the run's end, so
            # that its line reaches that far.
            times_s, values, late_jobs = np.array([*history, (runtime_s, *history[-1][1:])]).T
            ax.step(times_s, values, where="post", color=colour, linestyle=":", linewidth=1)
            ax.step(times_s, np.where(late_jobs == 0, values, np.nan), where="post", color=colour)
            ax.plot(runtime_s, values[-1], marker, color=colour, label=None if number else name)
    _log_time(ax, "Time (s)")
    return _finish_value_plot(ax, runs)


def plot_quality(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot each valid run's gap to its campaign's best lower bound, against the time that it took to find its plan.

    A hollow marker is a plan with late jobs.

    Args:
        table: The table that `compare` returns.
        ax: The matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: If the table has no valid run.
    """
    ax = prepare(ax)
    runs = _valid(table)
    bound = runs.groupby("campaign")["lower_bound"].transform("max")
    runs = runs.assign(excess=100 * (runs["value"] - bound) / runs["value"].abs())
    for name, solver_runs, colour, marker in _by_solver(runs):
        _scatter(ax, solver_runs["time_to_best_s"], solver_runs["excess"], solver_runs, colour, marker, name)
    _log_time(ax, "Time to the best plan (s)")
    ax.set_ylabel("Above the bound (% of the value)")
    ax.grid(axis="y", color=GRID)
    ax.legend(frameon=False)
    return ax


def plot_spread(table: pd.DataFrame, ax: Axes | None = None, campaign: str | None = None) -> Axes:
    """Plot, for each solver, the value of each seed's valid plan and their median.

    A hollow marker is a plan with late jobs.

    Args:
        table: The table that `compare` returns.
        ax: The matplotlib axes to draw on. By default, those of a new figure.
        campaign: The name of the campaign to show. By default, the first that has a valid run.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: If the table has no valid run of that campaign.
    """
    ax = prepare(ax)
    runs = _of_campaign(table, campaign)
    names: list[str] = []
    for name, solver_runs, colour, marker in _by_solver(runs):
        x_values = len(names) + np.linspace(-0.2, 0.2, len(solver_runs) + 2)[1:-1]
        _scatter(ax, x_values, solver_runs["value"], solver_runs, colour, marker, None)
        ax.hlines(solver_runs["value"].median(), len(names) - 0.3, len(names) + 0.3, color=colour)
        names.append(name)
    ax.set_xticks(range(len(names)), names)
    ax.set_xlabel("Solver")
    return _finish_value_plot(ax, runs)


def plot_front(points: pd.DataFrame, ax: Axes | None = None, label: str | None = None) -> Axes:
    """Plot a Pareto front of two objectives as a step line. Several fronts may share the axes.

    Args:
        points: The table that `Front.to_frame` returns.
        ax: The matplotlib axes to draw on. By default, those of a new figure.
        label: The front's name in the legend.

    Returns:
        The axes that were drawn on.
    """
    ax = prepare(ax)
    first, second = points.columns[:2]
    colour = PALETTE[len(ax.lines) % len(PALETTE)] if ax.lines else BLUE
    escaped = None if label is None else plain_text(label)
    ax.step(points[first], points[second], where="post", color=colour, marker="o", label=escaped)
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
    """Yield each solver's label, runs, colour and marker."""
    for (name, solver_runs), colour, marker in zip(runs.groupby("solver", sort=False), cycle(PALETTE), cycle(_MARKERS)):
        yield plain_text(str(name)), solver_runs, colour, marker


def _scatter(
    ax: Axes,
    x_values: "pd.Series[float] | np.ndarray",
    y_values: "pd.Series[float]",
    runs: pd.DataFrame,
    colour: str,
    marker: str,
    name: str | None,
) -> None:
    faces = ["none" if late else colour for late in runs["late_jobs"]]
    ax.scatter(x_values, y_values, marker=marker, facecolors=faces, edgecolors=colour, label=name)


def _finish_value_plot(ax: Axes, runs: pd.DataFrame) -> Axes:
    """Add the best lower bound, the label of the value axis, the grid and the legend."""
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
