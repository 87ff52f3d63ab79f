"""The solver of a replan: it searches for a plan near the earlier one, and charges for each job that it moves.

The search itself knows no levers, so the campaign is first *lowered*: rewritten as a plain one, at one setting of its
levers. There a job that is cut into segments or divided among sites becomes several jobs, its *pieces*. The earlier
plan's settings are tried first, and more permissive ones only if jobs need them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from pulseplan.models import hostlist
from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.extras import HeldPoint
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.objective import Rank
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.levers.context import PlanContext
from pulseplan.solvers.levers.dividing.programme import solve_split
from pulseplan.solvers.levers.finishing import finished
from pulseplan.solvers.levers.inference import lower_plan
from pulseplan.solvers.levers.lowering import Lowered, lower, lowered_defaults, most_permissive
from pulseplan.solvers.levers.settings import LeverSettings, Split
from pulseplan.solvers.problem.schedules import to_schedule
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop, no_progress
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.replanning import StayNear

_FIRST_SHARE = 0.6  # of the time left, for settings after which others may have to be tried
_SPLITTING_S = 2.0  # at most, for the linear programme that splits new divisible jobs

_Place = tuple[float, frozenset[str]]  # a job's start and its first nodes


@dataclass(frozen=True, eq=False)
class Replanner:
    """The solver of a replan.

    Attributes:
        earlier: The earlier plan on the new campaign's slots, with its tables. It may break rules, and lack jobs.
        min_gain: The charge for moving a job, as a share of the mean job's value.
    """

    earlier: Schedule
    min_gain: float

    def solve(self, context: PlanContext, stop: Stop) -> None:
        """Give the incumbent the best plan near the earlier one or, if none is valid, a backfilled one."""
        incumbent, given = context.incumbent, context.at_default
        incumbent.update(self.search(context.default, given.threads, given.rng, stop, given.progress))
        running_jobs = [own.running for own in incumbent.campaign.jobs.extras.values() if own.running]
        # Backfilling would replace pulses that a running job must keep, unless they are one held clock and variant.
        may_backfill = not any(running.keeps_pulses and not running.held_point for running in running_jobs)
        if may_backfill and not incumbent.plan.replay.valid:  # a plan that moves every job is better than none
            backfilled = to_schedule(given.instance, given.backfiller.best_solution().placed)
            plan = Evaluated.of(incumbent.campaign, context.default.lift(backfilled))
            if plan.replay.valid:
                incumbent.update(plan)

    def search(
        self,
        default: Lowered,
        threads: int,
        rng: np.random.Generator,
        stop: Stop,
        progress: ProgressCallback = no_progress,
    ) -> Evaluated:
        """Return the plan that ranks first once each move is charged for. It may be the earlier plan itself.

        `default` is the campaign at the default settings of its levers. Other settings than the earlier plan's are
        tried only while a job is missing, late or moved.
        """
        campaign = default.original
        unchanged = Evaluated.of(campaign, self.earlier)
        # The search's model of fans and supply air is cautious, and may have no room for a plan that is valid.
        plans = [unchanged] if unchanged.replay.valid else []
        reference, candidates = self._candidates(default, unchanged)
        for lowered in candidates:
            search = StayNear(lowered.campaign, reference, self.min_gain, threads, rng)
            stage = stop if lowered is candidates[-1] else stop.stage(_FIRST_SHARE)
            lifted = finished(lowered, search.improve(stage, progress)).plan  # as a plan of the original campaign
            plans.append(self._with_earlier_transfers(campaign, lifted))
            if lowered is candidates[0]:  # all plans are ranked with the same charge
                rank = partial(self._rank, charge=self._moving_charge(campaign, search, plans[0]))
            if (plans[-1].is_on_time and not self._moves(plans[-1])) or stop():
                break
        return min(plans, key=rank)

    def unplaced_jobs(self, campaign: Campaign, threads: int, rng: np.random.Generator, stop: Stop) -> set[int]:
        """Return the jobs for which a short search finds no place inside the campaign's horizon."""
        unchanged = Evaluated.of(campaign, self.earlier)
        if unchanged.replay.valid:
            return set()
        reference, candidates = self._candidates(lowered_defaults(campaign)[0], unchanged)
        found = []
        for done, lowered in enumerate(candidates):
            search = StayNear(lowered.campaign, reference, self.min_gain, threads, rng)
            pieces = search.unplaced_jobs(stop.stage(1 / (len(candidates) - done)))
            found.append({lowered.owners[piece] for piece in pieces})
            if not pieces:
                break
        return min(found, key=len)

    def _candidates(self, default: Lowered, unchanged: Evaluated) -> tuple[Schedule, list[Lowered]]:
        """Return the earlier plan under the ids of the lowered jobs, and the lowered campaigns to search in turn.

        Their settings are the earlier plan's, those without limits on its peaks, and the most permissive. A new
        divisible job first runs beside its data, and last of all is split so that its parts end together.
        """
        if default.is_identity:
            return self.earlier, [default]
        campaign = default.original
        _, start = lower_plan(default, unchanged)  # the earlier plan's settings, and its schedule in pieces
        # A job that the earlier plan has in one segment is not cut, even if its rows cannot be used as they are.
        planned = {campaign.jobs.index_of[job_id] for job_id in self._places}
        uncut = planned - {campaign.jobs.index_of[job_id] for job_id in _cut_jobs(self.earlier)}
        cuts = {job: cut for job, cut in start.settings.cuts.items() if job not in uncut}
        as_earlier = replace(start.settings, cuts=cuts)
        permissive = most_permissive(campaign, as_earlier)
        distinct = [as_earlier]
        for settings in (
            replace(as_earlier, makespan_s=math.inf, caps_w={}, limit_c=math.inf),
            permissive,
            replace(permissive, fan_level=0),  # raised fans may not fit under a power cap
            replace(permissive, splits=_balanced_splits(campaign, as_earlier, planned)),
        ):
            if settings not in distinct:
                distinct.append(settings)
        candidates = [lower(campaign, settings) for settings in distinct]
        released = [_with_pulses_released(lowered) for lowered in candidates]
        candidates += [lowered for lowered in released if lowered]
        return _with_rows_of_pieces(self.earlier, start.lowered_schedule, campaign), candidates

    @cached_property
    def _places(self) -> dict[str, _Place]:
        return _places_of(self.earlier)

    def _moves(self, plan: Evaluated) -> int:
        """Count the jobs that have another start or other nodes than in the earlier plan."""
        places = _places_of(plan.schedule)
        return sum(places.get(job_id, place) != place for job_id, place in self._places.items())

    def _moving_charge(self, campaign: Campaign, search: StayNear, plan: Evaluated) -> float:
        """Return the charge for one move. The search's own is in another unit where it leaves out weighted terms."""
        if campaign.objective != "weighted" or math.isnan(plan.replay.value):
            return search.moving_charge
        return self.min_gain * abs(plan.replay.value) / len(campaign.jobs)

    def _rank(self, plan: Evaluated, charge: float) -> Rank:
        """Return a plan's rank, with `charge` added to its value for each job that it moves."""
        rank = plan.rank()
        # Rounded, so that rounding noise is no reason to leave the earlier plan.
        return rank._replace(value=float(f"{rank.value + charge * self._moves(plan):.12g}"))

    def _with_earlier_transfers(self, campaign: Campaign, plan: Evaluated) -> Evaluated:
        """Return the plan with the earlier plan's transfers where they still serve, or at least those under way.

        The search sends all data as late as it can, and so would interrupt a transfer for a job that starts later.
        """
        old, new = self.earlier.tables.get("transfers"), plan.schedule.tables.get("transfers")
        if old is None or new is None or not plan.replay.valid:
            return plan
        starts_s = dict(zip(plan.replay.jobs["job"], plan.replay.jobs["start_s"], strict=True))
        sites = dict(zip(new["job"], new["to_site"], strict=True))
        is_to_wrong_site = old["to_site"] != old["job"].map(sites)
        is_too_late = old["end_s"] > old["job"].map(starts_s) + TOLERANCE
        still_usable = set(old["job"]) - set(old["job"][is_to_wrong_site | is_too_late])
        under_way = still_usable.intersection(old["job"][old["start_s"] <= TOLERANCE])
        for jobs in filter(None, (still_usable, under_way)):
            transfers = pd.concat([old[old["job"].isin(jobs)], new[~new["job"].isin(jobs)]], ignore_index=True)
            schedule = Schedule.from_frame(plan.schedule.pulses, **{**plan.schedule.tables, "transfers": transfers})
            if (kept := Evaluated.of(campaign, schedule)).replay.valid:
                return kept
        return plan


def _places_of(schedule: Schedule) -> dict[str, _Place]:
    """Return each job's start and its first nodes, by its id."""
    firsts = schedule.pulses.sort_values(["start_s", "nodes"]).drop_duplicates("job")
    rows = firsts[["job", "start_s", "nodes"]].itertuples(index=False)
    return {job_id: (start_s, frozenset(hostlist.expand(hosts))) for job_id, start_s, hosts in rows}


def _balanced_splits(campaign: Campaign, settings: LeverSettings, planned: set[int]) -> Mapping[int, Split]:
    """Return splits that minimise the makespan within the wall time limits. Jobs that are `planned` keep theirs."""
    kept = {job: split for job, split in settings.splits.items() if job in planned}
    if len(kept) == len(settings.splits) or (optimum := solve_split(campaign, _SPLITTING_S, fixed=kept)) is None:
        return settings.splits
    return {**settings.splits, **optimum.splits, **kept}


def _cut_jobs(schedule: Schedule) -> set[str]:
    """Return the ids of the jobs whose rows are labelled as several segments."""
    if "segment" not in schedule.pulses:
        return set()
    counts = schedule.pulses.groupby("job")["segment"].nunique()
    return set(counts.index[counts > 1])


def _with_rows_of_pieces(earlier: Schedule, pieces: Schedule, campaign: Campaign) -> Schedule:
    """Return the earlier plan with the rows of its cut and divided jobs also under the ids of their pieces."""

    def joined(own: pd.DataFrame, of_pieces: pd.DataFrame | None) -> pd.DataFrame:
        if of_pieces is None:
            return own
        return pd.concat([own, of_pieces[~of_pieces["job"].isin(campaign.jobs.ids)]], ignore_index=True)

    transfers = earlier.tables.get("transfers")
    if transfers is not None:
        transfers = joined(transfers, pieces.tables.get("transfers"))
    return Schedule.from_frame(joined(earlier.pulses, pieces.pulses), transfers=transfers)


def _with_pulses_released(lowered: Lowered) -> Lowered | None:
    """Return the campaign in which running jobs give up their changes of variant, and so may change their clocks.

    It is None if no job has such changes.
    """
    jobs, extras = lowered.campaign.jobs, {}
    for job, own in jobs.extras.items():
        if own.running and own.running.first_variant and not own.running.is_timed:
            held = HeldPoint(None, own.running.first_variant)
            extras[job] = own._replace(running=own.running._replace(held_point=held, first_variant=None))
    if not extras:
        return None
    return replace(lowered, campaign=replace(lowered.campaign, jobs=jobs.with_extras(extras)))
