"""The full model as the text of an MPS or LP file, for any other solver.

The *full model* is the MILP of a whole campaign without levers. Its *relaxed* form rounds heat in the jobs' favour, so
its optimum is a lower bound. An *allocation*, which the legend calls an option, is one way to place a job: a pool, and
a number of nodes from each *group* of interchangeable ones.
"""

import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from pyomo.repn import plugins

from pulseplan.models.campaign import Campaign
from pulseplan.solvers.milp.full_model.allocations import allocations_of
from pulseplan.solvers.milp.full_model.breakpoints import Breakpoints
from pulseplan.solvers.milp.full_model.model import FullModel
from pulseplan.solvers.milp.inputs.modes import modes_of
from pulseplan.solvers.milp.inputs.sites import site_models_of

_COMMENT = {"mps": "* ", "lp": "\\ "}
_LINE_CHARS = 100  # some readers cut longer lines, and would take the rest for part of the model


def model_text(campaign: Campaign, file_format: str) -> str:
    """Return the relaxed full model, in which every job meets its deadline, under a legend in comments.

    `file_format` is "mps" or "lp".
    """
    site_models = site_models_of(campaign)
    allocations = allocations_of(campaign, site_models, modes_of(campaign, site_models), campaign.jobs.deadline_s)
    model = FullModel(campaign, site_models, allocations, Breakpoints(campaign, site_models))
    builder = model.builder
    # A false constraint without variables cannot be written, so an infeasible one stands in for it.
    if builder.is_contradicted:
        builder.require("impossible", builder.real("nothing", (0,), 0, 0) >= 1)
    plugins.load()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"model.{file_format}")
        builder.model.write(str(path), io_options={"symbolic_solver_labels": True})
        body = path.read_text("ascii")
    lines = (line for entry in _legend(campaign, model) for line in textwrap.wrap(entry, _LINE_CHARS))
    return "".join(f"{_COMMENT[file_format]}{line}\n" for line in lines) + body


def _legend(campaign: Campaign, model: FullModel) -> Iterator[str]:
    """Yield the legend. Users' names appear only here, percent-encoded, so that none can end a comment."""
    yield f"Minimise {campaign.objective}. Slots last {campaign.slot_s:g} s. All numbers in names count from 0."
    yield "window(OPTION_FIRST_LAST) counts the option's jobs that run from slot FIRST to slot LAST."
    yield "runs(OPTION_SLOT_CLOCK) and ends(OPTION_SLOT_CLOCK_CHECKPOINT) give the clock in each slot."
    names = campaign.cluster.nodes.names
    for number, choice in enumerate(model.choices):
        allocation = choice.allocation
        jobs = " ".join(quote(campaign.jobs.ids[job], safe="") for job in allocation.jobs)
        # A group is named by the index of its first node.
        counts = " and ".join(f"{count} of group {first}" for first, count in allocation.node_counts)
        clocks = " ".join(f"{clock_mhz:g}" for clock_mhz in allocation.mode.clocks_mhz)
        yield f"option {number}: jobs {jobs}; nodes {counts}; clocks_mhz {clocks}"
    for pool in dict.fromkeys(choice.allocation.mode.pool for choice in model.choices):
        for first, group in pool.groups.items():
            yield f"group {first}: {' '.join(quote(names[node], safe='') for node in group)}"
