"""How the learned controller improves in training."""

import pandas as pd
from matplotlib.axes import Axes

from pulseplan.reports.style import BLUE, GRID, prepare


def plot_learning(curve: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`curve` is what `train` returns."""
    ax = prepare(ax)
    ax.plot(curve["steps"], curve["reward"], color=BLUE, marker="o")
    ax.grid(axis="y", color=GRID)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set(xlabel="Training (pulses)", ylabel="Mean reward on unseen jobs\n(tenths of a job's cost)")
    return ax
