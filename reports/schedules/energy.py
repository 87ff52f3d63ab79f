"""The plot of how the facility's energy divides among jobs, idling and cooling."""

from matplotlib.axes import Axes

from pulseplan.models.replay import Replay
from pulseplan.reports.style import BLUE, ORANGE, SKY, prepare

PART_LABELS = {"jobs": "Jobs", "idle": "Idle", "cooling": "Cooling"}


def plot_energy(replay: Replay, ax: Axes | None = None) -> Axes:
    """Plot the facility's energy over the horizon as three bars: jobs, idle and cooling.

    Args:
        replay: The replay of a schedule.
        ax: The matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.
    """
    ax = prepare(ax)
    parts_kwh = replay.totals["energy_kwh"][list(PART_LABELS)]
    bars = ax.barh(list(PART_LABELS.values()), parts_kwh, color=[BLUE, SKY, ORANGE], height=0.65)
    if replay.facility_kwh > 0:
        ax.bar_label(bars, [f"{kwh / replay.facility_kwh:.0%}" for kwh in parts_kwh], padding=4)
    ax.invert_yaxis()
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.set_xlabel("Energy over the horizon (kWh)")
    return ax
