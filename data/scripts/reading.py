"""Read a job's script for either batch system, and check it against the job's row of the jobs table.

A job has a *shape*, which is its size and the nodes that it can use, for each width that the plan may give it.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pulseplan.data.scripts import pbs, slurm, slurm_options
from pulseplan.data.scripts.dependencies import for_one_task
from pulseplan.data.scripts.directives import DirectiveError, Request, Shape, has_directives

ARRAY_TASK = "array_task"  # the column that says for which task of its script's array a row stands
# The column that lists the array and the dependencies on other scripts that a script had when it was imported.
IMPORTED_OPTIONS = "imported_options"
PREFIXES = {"slurm": slurm_options.PREFIX, "pbs": pbs.PREFIX}  # of the directives, by batch system

_READERS = {"slurm": slurm.read_sbatch, "pbs": pbs.read_qsub}
_IMPORT = "make the table with `pulseplan import jobs`"


def schedulers_of(script: str) -> list[str]:
    """Return the batch systems for which the script has directives."""
    return [scheduler for scheduler, prefix in PREFIXES.items() if has_directives(script, prefix)]


def read_request(script: str, scheduler: str, shapes: Sequence[Shape]) -> Request:
    """Return what the script asks of a batch system. Raises DirectiveError unless it agrees with one of the shapes."""
    errors = []
    for shape in shapes:
        try:
            return _READERS[scheduler](script, shape)
        except DirectiveError as error:
            errors.append(error)
    raise errors[0]


def request_of_row(request: Request, cells: Mapping[Any, Any]) -> Request:
    """Return the request of one row, with its array task. `cells` is the row by column, with "" for an empty cell.

    Raises DirectiveError if the script has an array or a dependency on another script that the row does not stand for.
    """
    cell, imported = str(cells.get(ARRAY_TASK, "")), str(cells.get(IMPORTED_OPTIONS, ""))
    if request.array and not cell:
        raise DirectiveError(f"a job array is not one job; {_IMPORT}, which gives each task a row")
    for option in request.options_for_table:
        if f" {option} " not in f" {imported} ":
            fix = "import it again" if imported else f"{_IMPORT}, or remove that and use the column after"
            raise DirectiveError(f"it has {option!r}, which the jobs table does not stand for; {fix}")
    if request.array is None:
        return request
    tasks = request.array.tasks
    digits = cell.removesuffix(".0")  # as a column with empty cells comes from pandas
    task = int(digits) if digits.isdecimal() and len(digits) < 10 else -1
    position = bisect_left(tasks, task)
    if tasks[position : position + 1] != (task,):
        raise DirectiveError(f"its array has no task {cell!r:.40}; correct the column {ARRAY_TASK}, or import it again")
    return replace(request, task=task, dependency=for_one_task(request.dependency, task))
