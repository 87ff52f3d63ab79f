"""The plot of a site's electricity price or carbon intensity."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pulseplan.models.campaign import Campaign
from pulseplan.models.cluster import Site
from pulseplan.models.held_rates import by_signal, held_rates
from pulseplan.models.replay import Replay
from pulseplan.reports.schedules.time_axis import time_axis
from pulseplan.reports.style import GREEN, GRID, draw_changes, prepare, site_series


def plot_rates(campaign: Campaign, replay: Replay, ax: Axes | None = None, site: str | None = None) -> Axes:
    """Plot one site's price over time, or its carbon intensity if that is the objective or there is no price.

    If the objective uses that signal, the hours for which it has no figures are shaded.

    Args:
        campaign: The campaign that the schedule is for.
        replay: The replay of the schedule.
        ax: The matplotlib axes to draw on. By default, those of a new figure.
        site: The name of the site. By default, the first.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: If the campaign has no such site.
    """
    name = site_series(replay, site)["site"].iloc[0]
    return draw_rates(campaign, next(each for each in campaign.cluster.sites if each.name == name), prepare(ax))


def draw_rates(campaign: Campaign, site: Site, ax: Axes) -> Axes:
    """Draw a site's rate as `plot_rates` does. It needs no schedule."""
    time_axis(ax, campaign)
    if campaign.objective == "carbon" or not site.price_per_kwh:
        column, label = "carbon_g_per_kwh", "Carbon\n(g CO₂ per kWh)"
    else:
        column = "price_per_kwh"
        label = f"Price\n({campaign.currency} per kWh)" if campaign.currency else "Price\n(per kWh)"
    starts_s, signal = campaign.slot_starts_s, getattr(site, column)
    by_slot = pd.Series(signal.at(starts_s) if signal else np.nan, starts_s)
    draw_changes(ax, by_slot[by_slot.diff() != 0], campaign.horizon_s, color=GREEN)
    index = campaign.cluster.sites.index(site)
    # The periods in which the signal has no data, and only holds its last value. A period's `end_slot` is None if
    # the data never resumes.
    held = by_signal(held_rates(campaign)).get((index, column), [])
    for rate in held:
        from_s, to_s = rate.first_slot * campaign.slot_s, (rate.end_slot or campaign.slots) * campaign.slot_s
        ax.axvspan(from_s, min(to_s, campaign.horizon_s), color=GRID, zorder=0)
    if held:
        note = "no figures" if held[0].end_slot is None else "shaded: no figures"
        ax.text(0.995, 0.92, note, transform=ax.transAxes, ha="right", va="top")
    ax.set_ylabel(label, parse_math=False)
    return ax
