"""A schedule's fan levels and supply temperatures, and the rules on them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pulseplan.models import hostlist
from pulseplan.models.arrays import Floats, Ints
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, suggest
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.replay.violation import Violation, breach, show
from pulseplan.models.schedule import Schedule


class RaisedFans(NamedTuple):
    """The windows in which fans are raised, as columns with one entry for each node of each row of the fans table.

    Where windows overlap, the level that draws more power holds. Levels are in order of power: a campaign is refused
    unless each draws at least as much as the one below, and cools better.
    """

    node: Ints
    first_slot: Ints
    end_slot: Ints
    power_w: Floats  # on top of the host's
    resistance_share: Floats  # the factor, below 1, on the thermal resistance of a heat sink whose fans rest


class Plant(NamedTuple):
    """A schedule's raised fans and supply temperatures, and the rules that these break."""

    raised_fans: RaisedFans
    supply_c: list[Floats]  # by site, then slot
    violations: list[Violation]


def read_plant(campaign: Campaign, schedule: Schedule) -> Plant:
    """Read and check the schedule's fans and supply tables. Raises InputError for an unknown node or site."""
    violations: list[Violation] = []
    raised_fans = _raised_fans(campaign, schedule.tables.get("fans"), violations)
    return Plant(raised_fans, _supplies_c(campaign, schedule.tables.get("supply"), violations), violations)


def site_named(campaign: Campaign, name: str, table: str) -> int:
    """Return the index of the site with this name, or raise an InputError that blames `table`."""
    names = [site.name for site in campaign.cluster.sites]
    if name not in names:
        raise InputError(f"the {table} table names site {name!r}, which is not in the campaign; {suggest(name, names)}")
    return names.index(name)


def _checked_slots(
    campaign: Campaign, what: str, start_s: float, end_s: float, violations: list[Violation]
) -> tuple[int, int]:
    """A row's first and end slots. A row that is off the grid or has no length is added to `violations`."""
    first, end = (round(min(max(time_s / campaign.slot_s, 0), campaign.slots)) for time_s in (start_s, end_s))
    for time_s, slot in ((start_s, first), (end_s, end)):
        if abs(time_s - (boundary_s := slot * campaign.slot_s)) > TOLERANCE:
            message = f"{what} changes at {show(time_s)} s; the nearest slot boundary is {show(boundary_s)} s"
            violations.append(breach("off_grid", message, time_s=time_s, figure=time_s, limit=boundary_s))
    if end_s <= start_s:
        message = f"{what} has a row of {show(end_s - start_s)} s at {show(start_s)} s"
        violations.append(breach("empty_pulse", message, time_s=start_s, figure=end_s - start_s, limit=campaign.slot_s))
    return first, end


def _raised_fans(campaign: Campaign, table: pd.DataFrame | None, violations: list[Violation]) -> RaisedFans:
    nodes, rows = campaign.cluster.nodes, []
    listed = () if table is None else table.itertuples(index=False)
    for hosts, start_s, end_s, level in listed:
        first, end = _checked_slots(campaign, f"the fan of {hosts}", start_s, end_s, violations)
        for name in hostlist.expand(hosts):
            if (node := nodes.index_of.get(name)) is None:
                fix = suggest(name, nodes.names)
                raise InputError(f"the fans table names node {name!r}, which is not in the campaign; {fix}")
            fans = campaign.cluster.node_types[nodes.type[node]].fans
            if level not in range(len(fans)):
                top = len(fans) - 1
                message = f"node {name} has fan level {show(level)} at {show(start_s)} s; its type lists 0 to {top}"
                violations.append(breach("fan_level", message, time_s=start_s, figure=level, limit=top, node=name))
            elif level and first < end:
                # Level 0 is a resting fan, and needs no row. A level is a pair of watts and resistance share.
                rows.append((node, first, end, *fans[int(level)]))
    columns = np.array(rows).reshape(-1, len(RaisedFans._fields)).T
    return RaisedFans._make([*columns[:3].astype(np.int64), *columns[3:]])


def _supplies_c(campaign: Campaign, table: pd.DataFrame | None, violations: list[Violation]) -> list[Floats]:
    """Each site's supply temperature in each slot. A slot without a row has the site's own."""
    supplies_c = [site.supply_c.at(campaign.slot_starts_s) for site in campaign.cluster.sites]
    if table is None:
        return supplies_c
    is_set = np.zeros((len(supplies_c), campaign.slots), bool)
    for name, start_s, end_s, supply_c in table.itertuples(index=False):
        site = site_named(campaign, name, "supply")
        slots = slice(*_checked_slots(campaign, f"the supply of site {name}", start_s, end_s, violations))
        if is_set[site, slots].any():
            message = f"site {name} has two supply temperatures between {show(start_s)} s and {show(end_s)} s"
            violations.append(breach("overlap", message, time_s=start_s, figure=2, limit=1))
        supplies_c[site][slots] = supply_c
        is_set[site, slots] = True
    for site, planned_c in enumerate(supplies_c):
        violations += _supply_violations(campaign, site, planned_c)
    return supplies_c


def _supply_violations(campaign: Campaign, index: int, planned_c: Floats) -> Iterator[Violation]:
    site, starts_s = campaign.cluster.sites[index], campaign.slot_starts_s
    own_c, supply_range = site.supply_c.at(starts_s), site.supply_range
    allowed_c = planned_c.clip(supply_range.low_c, supply_range.high_c) if supply_range else own_c
    steps_k = np.abs(np.diff(planned_c, prepend=supply_range.initial_c if supply_range else own_c[0]))
    is_out = np.abs(planned_c - allowed_c) > TOLERANCE
    # Report the first slot of each time out of range, and each change of temperature within it.
    for slot in np.flatnonzero(is_out & ((steps_k > 0) | ~np.append(False, is_out[:-1]))):
        allows = (
            f"its range is {show(supply_range.low_c)} to {show(supply_range.high_c)} C"
            if supply_range
            else "it has no supply_range_c"
        )
        message = f"site {site.name} has a supply of {show(planned_c[slot])} C at {show(starts_s[slot])} s; {allows}"
        yield breach("supply_range", message, time_s=starts_s[slot], figure=planned_c[slot], limit=allowed_c[slot])
    most_k = supply_range.step_k(campaign.slot_s) if supply_range else np.inf
    for slot in np.flatnonzero(steps_k > most_k + TOLERANCE):
        message = (
            f"site {site.name} changes its supply by {show(steps_k[slot])} K at {show(starts_s[slot])} s; "
            f"it may change by {show(most_k)} K in a slot"
        )
        yield breach("supply_ramp", message, time_s=starts_s[slot], figure=steps_k[slot], limit=most_k)


def fan_levels(campaign: Campaign, schedule: Schedule) -> NDArray[np.int8]:
    """Return the fan level of a valid schedule by [slot, node]."""
    levels = np.zeros((campaign.slots, len(campaign.cluster.nodes)), np.int8)
    if "fans" not in schedule.tables:
        return levels
    for hosts, start_s, end_s, level in schedule.tables["fans"].to_numpy():
        slots = slice(round(start_s / campaign.slot_s), round(end_s / campaign.slot_s))
        for node in (campaign.cluster.nodes.index_of[name] for name in hostlist.expand(hosts)):
            # Where rows overlap, the higher level holds. It never draws less power than a lower one.
            levels[slots, node] = levels[slots, node].clip(int(level))
    return levels
