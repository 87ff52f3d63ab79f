"""`pulseplan.write_model`: a campaign's MILP as a file for another solver."""

from pathlib import Path

from pulseplan.arguments import check_type
from pulseplan.data.outputs import Destination
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.levers.usage import refuse_unsupported
from pulseplan.solvers.levers.presolve import presolve
from pulseplan.solvers.milp.size import MOST_WRITTEN_CELLS, has_at_most


def write_model(campaign: Campaign, path: str | Path, *, overwrite: bool = False) -> None:
    """Write the `milp` solver's model to a file. The model's optimum is a lower bound on the campaign's value.

    Args:
        campaign: The campaign, which must have no lever that can bind.
        path: The file to write. Its ending, .mps or .lp, chooses the format.
        overwrite: Whether to also replace files that this command did not write, or that were edited since. An input is
            never replaced.

    Raises:
        InputError: If the campaign has levers or is too large for one model, the ending is neither of the two, or the
            file may not be replaced.
    """
    check_type("campaign", campaign, Campaign, "make one with pulseplan.load")
    # Presolve drops the levers that cannot bind. It also drops the weight of an objective that has only one term, and
    # returns it as `scale`. Unless that weight is 1, the presolved model's optimum would not be the campaign's value.
    presolved, scale = presolve(campaign)
    if scale == 1:
        campaign = presolved
    refuse_unsupported(campaign.levers, "a model file", "use a campaign without that")
    if not isinstance(path, Path):
        check_type("path", path, str, "give the name of an .mps or .lp file")
    file_format = Path(path).suffix.lower().removeprefix(".")
    if file_format not in ("mps", "lp"):
        raise InputError(f"{path}: the ending chooses the model's format; end the name in .mps or .lp")
    destination = Destination(Path(path).parent, "plan --write-model", campaign.files, overwrite)
    destination.check([Path(path).name])
    # The model allows no late job, so its size counts only the slots before each job's deadline.
    if not has_at_most(MOST_WRITTEN_CELLS, campaign, finish_by_s=campaign.jobs.deadline_s):
        raise InputError(
            f"the campaign is too large to write as one model: it has over {MOST_WRITTEN_CELLS:,} combinations of job, "
            "nodes, slot and clock; use fewer jobs or nodes, or longer slots. Planning does not have this limit"
        )
    from pulseplan.solvers.milp.text import model_text  # only now, since Pyomo is slow to import

    destination.write({Path(path).name: model_text(campaign, file_format)})
