"""The *breakpoints*: the instants within a slot at which the model evaluates power and heat.

Heat is not linear in the instant of a finish, so a finish is rounded to a breakpoint. The *relaxed* model rounds it in
the job's favour, and gives bounds. The *strict* model rounds it the other way, and gives valid schedules.

A site model's `die_binds` marks the dies that some schedule could overheat, and `heat_binds` says whether any die or
inlet could.
"""

from collections.abc import Iterable

from pulseplan.models.replay.segments import Segment
from pulseplan.solvers.milp.inputs.layout import Layout
from pulseplan.solvers.milp.params import MODEL
from pulseplan.solvers.milp.scope import slots_between

_MARGIN = 1e-4  # of a slot: well above the solver's tolerance, so that a finish falls on a definite side


class Breakpoints:
    """The breakpoints of each site and slot: a default set, refined with the finishes of solutions."""

    def __init__(self, layout: Layout) -> None:
        self._sites, self._campaign = layout.sites, layout.campaign
        self._added: dict[tuple[int, int], set[float]] = {}
        self._defaults = [{0.0, 1.0} for _ in layout.sites]
        for site, defaults in zip(layout.sites, self._defaults, strict=True):
            # A sink has nearly settled by this instant. Without it, the relaxed model would not see how a job that ends
            # later in the slot heats the sink. A neighbourhood is strict, and smaller without it.
            if site.die_binds.any() and not layout.scope.plan:
                settled_s = MODEL.settled_taus * float(layout.campaign.cluster.nodes.tau_s[site.die_binds].max())
                defaults.add(min(settled_s / self._campaign.slot_s, 0.5))

    def of(self, site: int, slot: int) -> list[float]:
        """Return a slot's breakpoints as shares of the slot, rising from 0 to 1."""
        return sorted(self._defaults[site].union(self._added.get((site, slot), ())))

    def add_finishes(self, segments: Iterable[Segment], *, strict: bool) -> bool:
        """Add breakpoints that make a relaxed or a strict model exact for these finishes. Return whether any is new."""
        before = sum(map(len, self._added.values()))
        for segment in segments:
            site, finish = self._sites[segment.site], segment.finish_s / self._campaign.slot_s
            if segment.is_last and (site.heat_binds or not site.only_warms):
                # A breakpoint just after the finish suits the strict model, and one just before it the relaxed. Where a
                # job can also relieve a limit, by drawing less than idle or cooling a rack, both are needed.
                sides = [1 if strict else -1] if site.only_warms else [-1, 1]
                slot = slots_between(self._campaign, segment.start_s, segment.finish_s)[-1]
                shares = {round(finish - slot + side * _MARGIN, 6) for side in sides}
                self._added.setdefault((segment.site, slot), set()).update(each for each in shares if 0 < each < 1)
        return sum(map(len, self._added.values())) > before
