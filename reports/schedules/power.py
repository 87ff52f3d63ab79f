"""Power against the cap."""

import numpy as np
from matplotlib.axes import Axes

from pulseplan.models.campaign import Campaign
from pulseplan.models.replay import Replay
from pulseplan.reports.style import BLUE, INK, ORANGE, draw_steps, legend_above, prepare, site_series, time_axis


def plot_power(campaign: Campaign, replay: Replay, ax: Axes | None = None, site: str | None = None) -> Axes:
    """One site's power, with and without its cooling."""
    ax = prepare(ax)
    series, unit_s = site_series(replay, site), time_axis(ax, campaign)
    draw_steps(ax, series, series["facility_power_w"] / 1000, unit_s, color=ORANGE, label="Nodes and cooling")
    draw_steps(ax, series, series["node_power_w"] / 1000, unit_s, color=BLUE, label="Nodes")
    if np.isfinite(series["power_cap_w"]).any():
        draw_steps(
            ax,
            series,
            series["power_cap_w"] / 1000,
            unit_s,
            color=INK,
            linewidth=0.9,
            label="Cap on nodes (cooling is not counted)",
        )
    ax.set_ylim(0, ax.dataLim.ymax * 1.05 or 1)
    ax.set_ylabel("Power (kW)")
    legend_above(ax)
    return ax
