"""The plot of the learned controller's learning curve."""

import pandas as pd
from matplotlib.axes import Axes

from pulseplan.reports.style import BLUE, GRID, prepare


def plot_learning(curve: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the learned controller's mean reward on unseen jobs against the number of training pulses.

    Args:
        curve: The table that `train` returns.
        ax: The matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.
    """
    ax = prepare(ax)
    ax.plot(curve["steps"], curve["reward"], color=BLUE, marker="o")
    ax.grid(axis="y", color=GRID)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set(xlabel="Training (pulses)", ylabel="Mean reward on unseen jobs\n(tenths of a job's cost)")
    return ax
