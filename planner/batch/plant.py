"""A plan's fan levels and supply temperatures, together the *plant*, as a list of changes for an export.

On the cluster, a background process called the *site hook* makes each change at its time.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.replay import Replay
from pulseplan.models.replay.levers.plant import fan_levels
from pulseplan.models.replay.result import loads_of


class PlantChange(NamedTuple):
    """One change of a node's fan level or of a site's supply temperature."""

    time_s: float
    kind: str  # fan or supply
    target: str  # a node or a site
    value: float  # a level or degrees Celsius


class _Target(NamedTuple):
    """A node's fan or a site's supply air, with its value before the plan, in each slot, and afterwards."""

    kind: str
    name: str
    initial: float
    planned: Floats
    default: float


def plant_changes_of(
    campaign: Campaign, replay: Replay, sites: Collection[int], earlier: Sequence[PlantChange] = ()
) -> list[PlantChange]:
    """List a plan's changes in these sites, in order of time. The last for each target restores its default.

    A replan goes on from the `earlier` changes, which are in order of time and come before its start. Those in these
    sites are listed too.
    """
    cluster, targets = campaign.cluster, []
    # Even a plan without fan levels must bring to rest any fan that the earlier changes left raised.
    if "fans" in replay.schedule.tables or earlier:
        levels = fan_levels(campaign, replay.schedule)
        for node in np.flatnonzero(np.isin(cluster.nodes.site, list(sites))):
            # A fan rests, at level 0, both before the plan and after it.
            targets.append(_Target("fan", cluster.nodes.names[node], 0.0, levels[:, node].astype(float), 0.0))
    for load in (loads_of(replay)[site] for site in sites):
        if supply := load.site.supply_range:  # the plan sets this site's supply air
            targets.append(_Target("supply", load.site.name, supply.initial_c, load.supply_c, supply.usual_c))
    here = {(target.kind, target.name) for target in targets}
    changes = [change for change in earlier if (change.kind, change.target) in here]
    latest = {(change.kind, change.target): change.value for change in changes}
    for kind, name, initial, planned, default in targets:
        # The extra entry restores the default at the horizon. A change is due wherever a value differs from the one
        # before, and the first is compared with the last earlier change, if there is one.
        values = np.append(planned, default)
        slots = np.flatnonzero(np.diff(values, prepend=latest.get((kind, name), initial))).tolist()
        changes += [PlantChange(slot * campaign.slot_s, kind, name, float(values[slot])) for slot in slots]
    return sorted(changes)


def plant_changes_between(changes: Sequence[PlantChange], from_s: float, until_s: float) -> list[PlantChange]:
    """Return what a hook must do to follow `changes` between two times, with times that count from `until_s`.

    A replan's campaign begins at `until_s`, and until then its hook must keep to the old plan's `changes`. So the
    returned times are negative. The list opens with the change in force at `from_s` for each target that is then off
    its default, and goes on with all changes between the two times.
    """
    defaults = {(change.kind, change.target): change.value for change in changes}  # each target's last value
    before = [change for change in changes if change.time_s < until_s - TOLERANCE]
    in_force = {(change.kind, change.target): change for change in before if change.time_s <= from_s}
    kept = [change for key, change in in_force.items() if change.value != defaults[key]]
    kept += [change for change in before if change.time_s > from_s]
    return sorted(change._replace(time_s=change.time_s - until_s) for change in kept)


def plant_table(campaign: Campaign, changes: Sequence[PlantChange]) -> pd.DataFrame:
    """Return the changes as the table plant.csv, with a timestamp for each."""
    table = pd.DataFrame(changes)
    table.insert(0, "time", as_timestamps(campaign, table["time_s"]))
    return table


def as_timestamps(campaign: Campaign, times_s: "pd.Series[float]") -> "pd.Series[pd.Timestamp]":
    """Convert seconds from the campaign's start to timestamps, rounded to a millisecond."""
    return (pd.Timestamp(campaign.start) + pd.to_timedelta(times_s, unit="s")).dt.round("ms")
