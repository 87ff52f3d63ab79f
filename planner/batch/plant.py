"""A plan's fan levels and supply temperatures, as the changes that a site's hook must make."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.models.campaign import Campaign
from pulseplan.models.replay import Replay
from pulseplan.models.replay.levers.plant import fan_levels
from pulseplan.models.replay.result import loads_of


class PlantChange(NamedTuple):
    """One change of a node's fan level or of a site's supply temperature."""

    time_s: float
    kind: str  # fan or supply
    target: str  # a node or a site
    value: float  # a level or degrees Celsius


def settings_of(campaign: Campaign, replay: Replay, sites: Collection[int]) -> list[PlantChange]:
    """List a plan's changes in these sites, in order of time. The last for each target restores its default."""
    cluster, series = campaign.cluster, []
    if "fans" in replay.schedule.tables:
        levels = fan_levels(campaign, replay.schedule)
        nodes = np.flatnonzero(np.isin(cluster.nodes.site, list(sites)))
        series += [("fan", cluster.nodes.names[node], levels[:, node].astype(float), 0.0) for node in nodes]
    for load in (loads_of(replay)[site] for site in sites):
        if load.site.supply_range:
            series.append(("supply", load.site.name, load.supply_c, float(load.site.supply_c.values[0])))
    settings = []
    for kind, target, planned, default in series:
        values = np.append(planned, default)
        changes = np.flatnonzero(np.diff(values, prepend=default)).tolist()
        settings += [PlantChange(slot * campaign.slot_s, kind, target, float(values[slot])) for slot in changes]
    return sorted(settings)


def settings_table(campaign: Campaign, settings: Sequence[PlantChange]) -> pd.DataFrame:
    """Return the changes as the table plant.csv, with a timestamp for each."""
    table = pd.DataFrame(settings)
    table.insert(0, "time", instants(campaign, table["time_s"]))
    return table


def instants(campaign: Campaign, times_s: "pd.Series[float]") -> "pd.Series[pd.Timestamp]":
    """Convert seconds from the campaign's start to timestamps, rounded to a millisecond."""
    return (pd.Timestamp(campaign.start) + pd.to_timedelta(times_s, unit="s")).dt.round("ms")
