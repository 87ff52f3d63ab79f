"""The *breakpoints*: the instants within a slot at which the full MILP evaluates power and heat.

Heat is not linear in the instant of a finish, so a finish is rounded to a breakpoint. The *relaxed* model rounds it in
the job's favour, and gives bounds. The *strict* model rounds it the other way, and gives valid schedules.

A site model's `die_binds` marks the dies that some schedule could overheat, and `heat_binds` says whether any die or
inlet could. An assignment's `last_share` is how much of its last slot the job uses.
"""

from pulseplan.models.campaign import Campaign
from pulseplan.solvers.milp.inputs.assignments import Assignment
from pulseplan.solvers.milp.inputs.sites import SiteModel
from pulseplan.solvers.milp.params import FULL_MODEL

_MARGIN = 1e-4  # of a slot: well above the solver's tolerance, so that a finish falls on a definite side


class Breakpoints:
    """The breakpoints of each site and slot: a default set, refined with the finishes of solutions."""

    def __init__(self, campaign: Campaign, site_models: list[SiteModel]) -> None:
        self._site_models = site_models
        self._added_breakpoints: dict[tuple[int, int], set[float]] = {}
        self._default_breakpoints = [{0.0, 1.0} for _ in site_models]
        for site_model, defaults in zip(site_models, self._default_breakpoints, strict=True):
            if site_model.die_binds.any():
                # A sink has nearly settled by this instant. Without it, the relaxed model would not see how a job that
                # ends later in the slot heats the sink.
                settled_s = FULL_MODEL.settled_taus * float(campaign.cluster.nodes.tau_s[site_model.die_binds].max())
                defaults.add(min(settled_s / campaign.slot_s, 0.5))

    def of(self, site: int, slot: int) -> list[float]:
        """Return a slot's breakpoints as shares of the slot, rising from 0 to 1."""
        return sorted(self._default_breakpoints[site].union(self._added_breakpoints.get((site, slot), ())))

    def add_finishes(self, assignments: list[Assignment], *, strict: bool) -> bool:
        """Add breakpoints that make a relaxed or a strict model exact for these finishes. Return whether any is new."""
        before = sum(map(len, self._added_breakpoints.values()))
        for assignment in assignments:
            site = assignment.mode.pool.site
            site_model = self._site_models[site]
            if site_model.heat_binds or not site_model.only_warms:
                # A breakpoint just after the finish suits the strict model, and one just before it the relaxed. Where a
                # job can also relieve a limit, by drawing less than idle or cooling a rack, both are needed.
                sides = [1 if strict else -1] if site_model.only_warms else [-1, 1]
                shares = {round(assignment.last_share + side * _MARGIN, 6) for side in sides}
                self._added_breakpoints.setdefault((site, assignment.end - 1), set()).update(
                    each for each in shares if 0 < each < 1
                )
        return sum(map(len, self._added_breakpoints.values())) > before
