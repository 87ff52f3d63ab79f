"""The linear programme that splits divisible jobs between sites for the least makespan, with each pool as a fluid.

A job's work is in proportion to its data, so a *split* says how many gigabytes go from each *source* site to each site
that works on them. Each pool, each link and each job's own *path* (its release, the wait for its data, and its run)
must be done by the makespan. Deadlines are ignored.

A pool is a *fluid* in that its work spreads evenly over its nodes. A `PoolDemand` has a whole job's run time in one
pool (`length_s`), and the time for which it would keep all the pool's nodes busy (`load_s`).
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.solvers.levers.dividing.splits import PoolDemand, as_splits, pool_demands_of
from pulseplan.solvers.levers.params import DIVIDING
from pulseplan.solvers.levers.settings import Split

_MARGIN = 1e-6  # of the horizon: more than the solver's tolerance


class Optimum(NamedTuple):
    """The programme's solution: its makespan, and the split of each divisible job."""

    finish_s: float  # no valid schedule ends sooner, if the programme was solved as a bound
    splits: dict[int, Split]


def solve_split(
    campaign: Campaign, time_limit_s: float, *, as_bound: bool = False, fixed: Mapping[int, Split] | None = None
) -> Optimum | None:
    """Solve the programme, or return None if it is too large, has no solution or runs out of time.

    Moving less data breaks ties. With `as_bound` it is a relaxation, whose finish is a lower bound on the makespan. The
    jobs in `fixed` keep the given splits, so that the programme only rates them.
    """
    from scipy.optimize import linprog  # slow to import
    from scipy.sparse import coo_array

    if len(campaign.jobs) * len(campaign.cluster.pools) * len(campaign.cluster.sites) > DIVIDING.most_columns:
        return None
    model = _Model(campaign, fixed or {}, as_bound)

    def matrix(rows: dict[object, list[tuple[int, float]]]) -> object:
        entries = [(row, column, factor) for row, terms in enumerate(rows.values()) for column, factor in terms]
        row, column, factor = zip(*entries, strict=True)
        return coo_array((factor, (row, column)), shape=(len(rows), 1 + len(model.columns)))

    moved_gb = np.array([size_gb for _, _, _, size_gb in model.columns])
    moving_costs = np.zeros(len(moved_gb)) if as_bound else moved_gb / max(moved_gb.max(), 1e-9)
    # Moving data costs at most 1 for each job, so the large `finish_cost` for each job puts the makespan first.
    costs = np.append(DIVIDING.finish_cost * len(campaign.jobs), moving_costs)
    found = linprog(
        costs,
        A_ub=matrix(model.inequalities),
        b_ub=[model.right_sides.get(key, 0.0) for key in model.inequalities],
        A_eq=matrix(model.equalities),
        b_eq=[model.right_sides[key] for key in model.equalities],
        options={"time_limit": max(time_limit_s, 0.01)} if time_limit_s < math.inf else {},
    )
    if found.status != 0:
        return None
    margin = _MARGIN if as_bound else 0.0
    makespan_share, work_shares = found.x[0], found.x[1:]
    return Optimum((makespan_share - margin) * campaign.horizon_s, model.splits(work_shares.tolist()))


class _Model:
    """The programme's columns and rows.

    Column 0 is the makespan, as a share of the horizon. The others are shares of a job's work. Each row is a list
    of (column, coefficient) pairs, under a key that names it, and its right-hand side is 0 unless one is given.
    """

    def __init__(self, campaign: Campaign, fixed: Mapping[int, Split], as_bound: bool) -> None:
        self._campaign = campaign
        self._as_bound = as_bound
        self.columns: list[tuple[int, int, int | None, float]] = []  # job, site, source and the gigabytes that move
        self.inequalities: dict[object, list[tuple[int, float]]] = defaultdict(list)
        self.equalities: dict[object, list[tuple[int, float]]] = defaultdict(list)
        self.right_sides: dict[object, float] = {}
        for job in range(len(campaign.jobs)):
            extras = campaign.jobs.extras_of(job)
            sources = [source for source, size_gb in enumerate(extras.data_gb) if size_gb and extras.is_divisible]
            for demand in pool_demands_of(campaign, job):
                for source in sources:
                    if source == demand.site or (source, demand.site) in campaign.cluster.link_of:
                        self._add_part(job, demand, source, fixed.get(job))
                if not sources:
                    self._add(job, demand, None, extras.to_send_gb(demand.site), ("whole", job), 1.0)

    def _add_part(self, job: int, demand: PoolDemand, source: int, split: Split | None) -> None:
        """Add the column for a divisible job's data from one source in one pool, with its storage and wall time."""
        data_gb = self._campaign.jobs.extras[job].data_gb
        site = self._campaign.cluster.sites[demand.site]
        # All of a source's data must be worked on somewhere. A fixed split also says how much of it at each site.
        key: tuple[int, ...]
        if split is None:
            key, size_gb = (job, source), data_gb[source]
        else:
            key, size_gb = (job, source, demand.site), split[demand.site][source]
        # The column is a share of the whole job, so at a value of 1 all of the job's data would come from this source.
        column = self._add(job, demand, source, {source: sum(data_gb)}, key, size_gb / sum(data_gb))
        # Replay lets data that leaves a site make room for data that comes, so a bound counts the site's own data both
        # as stored and as room. The heuristics count only what comes, so a split for them does too.
        stored_gb = sum(data_gb) if self._as_bound or source != demand.site else 0.0
        storage_gb = site.storage_gb + data_gb[demand.site] if self._as_bound else site.storage_gb
        for name, factor, upper in (
            ("storage", stored_gb, storage_gb),
            ("wall time", demand.length_s, site.max_walltime_s),
        ):
            if upper < math.inf:
                self.inequalities[name, job, demand.site].append((column, factor))
                self.right_sides[name, job, demand.site] = upper

    def _add(
        self, job: int, demand: PoolDemand, source: int | None, sizes_gb: dict[int, float], key: object, share: float
    ) -> int:
        """Add a column for running a job in one pool, and return its number.

        `sizes_gb` is the data by source that the whole job would need. The columns with one `key` must add up to
        `share`.
        """
        campaign, cluster = self._campaign, self._campaign.cluster
        gb_by_link = {
            cluster.link_of[at, demand.site]: size for at, size in sizes_gb.items() if size and at != demand.site
        }
        sending_s = {link: size_gb / cluster.links[link].bandwidth_gb_per_s for link, size_gb in gb_by_link.items()}
        self.columns.append((job, demand.site, source, sum(gb_by_link.values())))
        # The number is one more than the position in `columns`, since column 0 is the makespan.
        column = len(self.columns)
        self.equalities[key].append((column, 1.0))
        self.right_sides[key] = share
        times_s: dict[object, float] = {("pool", demand.pool): demand.load_s}
        times_s |= {("link", link): time_s for link, time_s in sending_s.items()}
        # A part waits for its data from each source, and then runs. So it has one path for each source, which counts
        # the run time of all its data, and the wait for that source's.
        paths = (
            [("path", job, demand.site, at) for at in range(len(cluster.sites))]
            if source is not None
            else [("path", job)]
        )
        for path in paths:
            waits = source is None or path[-1] == source
            waiting_s = max(sending_s.values(), default=0.0) if waits else 0.0
            times_s[path] = demand.length_s + waiting_s
            self.right_sides[path] = -campaign.jobs.release_s[job] / campaign.horizon_s
        for row, time_s in times_s.items():
            if not self.inequalities[row]:
                self.inequalities[row].append((0, -1.0))  # the row's times add up to at most the makespan
            self.inequalities[row].append((column, time_s / campaign.horizon_s))
        return column

    def splits(self, shares: list[float]) -> dict[int, Split]:
        """Return the splits of a solution. Very small amounts go to the site that gets the most of that data."""
        extras = self._campaign.jobs.extras
        count = len(self._campaign.cluster.sites)
        # Each flow is by [site that works on the data, source], first in shares of the job and then in gigabytes.
        flows = {job: np.zeros((count, count)) for job, own in extras.items() if own.is_divisible}
        for (job, site, source, _), share in zip(self.columns, shares, strict=True):
            if source is not None:
                flows[job][site, source] += max(share, 0.0)
        for job, flow in flows.items():
            # For each source, the site that gets the most takes all that is left after the others' amounts are rounded.
            largest = flow.argmax(axis=0), np.arange(count)
            flow[:] = (flow * (flow >= DIVIDING.least_moved) * sum(extras[job].data_gb)).round(7)
            flow[largest] = 0
            flow[largest] = (np.array(extras[job].data_gb) - flow.sum(axis=0)).clip(0)
        return as_splits(flows)
