"""The plots of a backtest against time."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pulseplan.models.backtest import BacktestFigures
from pulseplan.reports.schedules.time_axis import time_axis
from pulseplan.reports.style import BLUE, ORANGE, draw_changes, legend_above


def draw_use(figures: BacktestFigures, ax: Axes) -> None:
    """Draw the GPUs in use, as the jobs really ran and in the online run. If some job has none, draw the nodes."""
    jobs, horizon_s = figures.jobs, figures.campaign.horizon_s
    has_gpus = jobs["gpus_per_node"].all()
    sizes = jobs["nodes"] * (jobs["gpus_per_node"] if has_gpus else 1)
    time_axis(ax, figures.campaign)
    for prefix, colour, label in (("real_", ORANGE, "As it ran"), ("", BLUE, "With pulseplan")):
        times_s = np.concatenate([[0], jobs[f"{prefix}start_s"], jobs[f"{prefix}end_s"]]).clip(0, horizon_s)
        in_use = pd.Series(np.concatenate([[0], sizes, -sizes])).groupby(times_s).sum().cumsum()
        draw_changes(ax, in_use, horizon_s, color=colour, label=label)
    ax.set_ylim(0, ax.dataLim.ymax * 1.05 or 1)
    ax.locator_params("y", integer=True)
    ax.set_ylabel("GPUs in use" if has_gpus else "Nodes in use")
    legend_above(ax)
