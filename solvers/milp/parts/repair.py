"""One step of fix-and-optimise: choosing new runs for a few freed jobs while all others stay fixed."""

import math

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.solvers.milp.highs import SolveLimits
from pulseplan.solvers.milp.incumbent import MilpIncumbent
from pulseplan.solvers.milp.parts.breaches import rows_broken_by
from pulseplan.solvers.milp.parts.candidates import CandidateGenerator, TimeWindow
from pulseplan.solvers.milp.parts.load import Load
from pulseplan.solvers.milp.parts.model import PartModel
from pulseplan.solvers.milp.parts.placement import Placement
from pulseplan.solvers.milp.view.runs import Run

MOST_NODE_SLOTS, MOST_SLOTS = 4_000_000, 20_000  # a larger neighbourhood is passed over, to bound the memory
_FORGETTING_TAUS = 25  # a sink then holds 1e-11 of its earlier heat
_NODE_SETS = 4  # new sets of nodes tried for each freed job
_MOST_ROUNDS = 6  # of lazy constraints
_MOST_TREE_NODES = 20  # of branch and bound, in each round
_NEXT_RANK_WEIGHT = 1e-2  # the weight of each step of the ranking against the one before


def repair(incumbent: MilpIncumbent, placement: Placement, spans: dict[int, tuple[int, float]]) -> list[Run] | None:
    """Return better runs for the freed jobs, or None if none were found or the neighbourhood is too large.

    `spans` maps each freed job to its earliest start and latest finish, in slots. `placement` is not changed.
    """
    campaign = incumbent.campaign
    first, end = min(span[0] for span in spans.values()), max(math.ceil(span[1]) for span in spans.values())
    taus_s = [campaign.cluster.nodes.tau_s[room.die_binds].max(initial=0) for room in incumbent.rooms]
    margin = math.ceil(_FORGETTING_TAUS * max(taus_s) / campaign.slot_s)
    slots = slice(max(first - margin, 0), min(end + margin, campaign.slots))
    if first >= end or slots.stop - slots.start > min(MOST_NODE_SLOTS // len(campaign.cluster.nodes), MOST_SLOTS):
        return None
    return _Neighbourhood(incumbent, placement, spans, slots).solve(first)


class _Neighbourhood:
    """The subproblem of one neighbourhood. `_backgrounds` holds the fixed jobs' load in each site."""

    def __init__(
        self, incumbent: MilpIncumbent, placement: Placement, spans: dict[int, tuple[int, float]], slots: slice
    ) -> None:
        self._incumbent, self._placement, self._spans, self._slots = incumbent, placement, spans, slots
        self._campaign = campaign = incumbent.campaign
        self._current = [placement.runs[job] for job in spans if job in placement.runs]
        others = [placement.runs[job] for job in placement.during(slots) if job not in spans]
        sites = sorted({fit.pool.site for job in spans for fit in incumbent.fits[job]})
        self._backgrounds = {site: Load(campaign, incumbent.rooms[site], site, slots).plus(others) for site in sites}
        self._before = {site: load.plus(self._current) for site, load in self._backgrounds.items()}
        # Until every job has a run, slow and cheap ones would only take up room.
        self._hurried = campaign.objective == "makespan" or not placement.is_complete
        self._others_finish = float(np.delete(placement.finish, list(spans)).max(initial=slots.start))

    def solve(self, from_slot: int) -> list[Run] | None:
        """Solve, add the violated power and heat constraints, and repeat. Return the runs only if they improve."""
        incumbent, model = self._incumbent, self._model()
        if model is None:
            return None
        for _ in range(_MOST_ROUNDS):
            effort = SolveLimits(
                incumbent.remaining_s, nodes=_MOST_TREE_NODES, gap=1e-3, seed=incumbent.request.seed, small=True
            )
            chosen = model.solve(effort, self._current)
            if chosen is None or {id(run) for run in chosen} == {id(run) for run in self._current}:
                break
            after = {site: load.plus(chosen) for site, load in self._backgrounds.items()}
            rows = [
                row
                for site, load in after.items()
                for row in rows_broken_by(load, self._backgrounds[site], model.runs, from_slot)
            ]
            if not rows:
                return chosen if self._is_better(chosen, after) else None
            for effects, spare in rows:
                model.limit(effects, spare)
        return None

    def _model(self) -> PartModel | None:
        """Build the model without power and heat limits, or return None if no candidate promises a gain."""
        runs = [run for job in self._spans for run in self._candidates(job)]
        if not runs:
            return None
        costs, latest_weight = self._costs(runs)
        jobs, held = np.array([run.job for run in runs]), {id(run) for run in self._current}
        is_current = np.array([id(run) in held for run in runs])
        if len(self._current) < len(self._spans):
            left_out = ~np.isin(jobs, list(jobs[is_current]))
            costs -= left_out * (costs.max() + latest_weight * self._campaign.slots + 1e-9) * 2 * len(self._spans)
        elif not latest_weight:
            # A run that costs its job more than all the jobs could gain is in no better choice.
            if (gain := costs[is_current].sum()) <= 1e-9 * costs.max():
                return None
            useful = np.flatnonzero(is_current | (costs < gain))
            runs, costs = [runs[index] for index in useful], costs[useful]
        model = PartModel(self._campaign, runs, set(self._spans) - {run.job for run in self._current})
        for background in self._backgrounds.values():
            model.gpu_capacity(background)
        model.precedence(self._slots)
        model.minimise(costs, latest_weight=latest_weight, latest_from=self._others_finish)
        return model

    def _candidates(self, job: int) -> list[Run]:
        rng, fits, current = self._incumbent.rng, self._incumbent.fits[job], self._placement.runs.get(job)
        earliest, finish_by = self._spans[job]
        due = self._placement.due[job]
        runs = [current] if current else []
        # Where a job may be late, it still needs candidates that are not.
        for limit in dict.fromkeys([min(finish_by, due), finish_by]):
            time_window = TimeWindow(job, earliest, limit, self._hurried or limit > due)
            tries = rng.permutation(max(len(fits), _NODE_SETS))[:_NODE_SETS] % max(len(fits), 1)
            for index, fit in enumerate(fits):
                if index in tries or (current and current.fit is fit):
                    generator = CandidateGenerator(self._backgrounds[fit.pool.site], time_window, fit, rng)
                    if current and current.fit is fit:
                        runs += generator.on_same_nodes(current)
                    for attempt in np.flatnonzero(tries == index):
                        runs += generator.on_other_nodes(self._before[fit.pool.site] if attempt % 2 else None)
        distinct: dict[object, Run] = {}
        for run in runs:
            distinct.setdefault((run.nodes, run.first, run.levels.tobytes()), run)
        return list(distinct.values())

    def _costs(self, runs: list[Run]) -> tuple[Floats, float]:
        """Return a cost for each run, above its job's least, and the weight of the latest finish.

        The costs stand in for the lexicographic ranking: late jobs, then lateness, then value or finish time.
        """
        jobs, finish = np.array([run.job for run in runs]), np.array([run.finish_slots for run in runs])
        starts = np.flatnonzero(np.diff(jobs, prepend=-1))

        def above_least(figures: Floats) -> Floats:
            least: Floats = np.minimum.reduceat(figures, starts)
            return figures - np.repeat(least, np.diff(starts, append=len(jobs)))

        def scaled(figures: Floats) -> Floats:
            return above_least(figures) / (above_least(figures).max() or 1)

        if self._hurried:
            costs = scaled(finish)
        else:
            costs = scaled(np.array([self._backgrounds[run.fit.pool.site].added_value(run) for run in runs]))
        is_critical = self._campaign.objective == "makespan" and finish.max() > self._others_finish
        lateness = (finish - self._placement.due[jobs]).clip(min=0)
        if lateness.any():
            costs = costs + (scaled(lateness) + above_least(np.sign(lateness)) / _NEXT_RANK_WEIGHT) / _NEXT_RANK_WEIGHT
        if not is_critical:
            return costs, 0.0
        return costs, 1.0 if lateness.any() else float(len(starts))

    def _is_better(self, chosen: list[Run], after: dict[int, Load]) -> bool:
        for old, new in zip(self._rank(self._current, self._before), self._rank(chosen, after), strict=True):
            if abs(new - old) > 1e-11 * abs(old):
                return new < old
        return False

    def _rank(self, runs: list[Run], loads: dict[int, Load]) -> list[float]:
        """Return the sort key of a choice: most jobs placed, fewest late, least lateness, then the objective."""
        finish = np.array([run.finish_slots for run in runs])
        lateness = (finish - self._placement.due[[run.job for run in runs]]).clip(min=0)
        head = [-len(runs), float(np.sign(lateness).sum()), lateness.sum()]
        if self._hurried:
            return [*head, finish.max(initial=self._others_finish), finish.sum()]
        return [*head, sum(load.value for load in loads.values())]
