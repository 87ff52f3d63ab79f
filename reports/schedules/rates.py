"""What a kilowatt-hour costs, in money or in carbon."""

from matplotlib.axes import Axes

from pulseplan.models.campaign import Campaign
from pulseplan.models.replay import Replay
from pulseplan.reports.style import GREEN, draw_steps, prepare, site_series, time_axis


def plot_rates(campaign: Campaign, replay: Replay, ax: Axes | None = None, site: str | None = None) -> Axes:
    """One site's price; or its carbon intensity, if that is the objective or there is no price."""
    ax = prepare(ax)
    series, unit_s = site_series(replay, site), time_axis(ax, campaign)
    if campaign.objective == "carbon" or series["price_per_kwh"].isna().all():
        column, label = "carbon_g_per_kwh", "Carbon\n(g CO₂ per kWh)"
    else:
        column, label = "price_per_kwh", "Price\n(currency per kWh)"
    draw_steps(ax, series, series[column], unit_s, color=GREEN)
    ax.set_ylabel(label)
    return ax
