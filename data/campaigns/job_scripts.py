"""Read what the jobs ask of the batch system: their time limits, and the directives in their scripts."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from pulseplan.data.files import read_text
from pulseplan.data.scripts.directives import DirectiveError, Request, Shape, Shapes
from pulseplan.data.scripts.reading import ARRAY_TASK, IMPORTED_OPTIONS, read_request, request_of_row, schedulers_of
from pulseplan.data.tables import Table
from pulseplan.data.tables.cells import fold
from pulseplan.models.cluster import Cluster
from pulseplan.models.errors import InputError
from pulseplan.models.jobs import TIME_LIMIT, AppCurve, Jobs


def add_time_limits(
    table: Table, jobs: Jobs, cluster: Cluster, apps: Mapping[str, Mapping[str, AppCurve]], folder: Path
) -> Jobs:
    """Return the jobs with `time_limit_s` set to the longer of the table's limit and the limit in the job's script.

    A job whose script has a line that no plan can honour is refused here, before any time goes into planning.
    """
    limits_s = np.full(len(jobs), np.nan)
    if TIME_LIMIT in table:
        limits_s = table.numbers(TIME_LIMIT, blank=np.nan, allow_inf=True).copy()
        table.refuse(limits_s <= 0, TIME_LIMIT, "is not above 0", "leave it empty for a job without a limit")
    shapes = Shapes(cluster, apps, jobs)  # each job's size and usable nodes, which its script must agree with
    requests_of = cache(_script_requests)
    # ARRAY_TASK says for which task of its script's array a row stands. IMPORTED_OPTIONS lists the script's
    # dependencies that the row's `after` and `after_any` replace. `request_of_row` refuses an array or a dependency
    # that the row does not account for.
    columns = [name for name in ("script", ARRAY_TASK, IMPORTED_OPTIONS) if name in jobs.other_columns]
    rows = jobs.other_columns[columns].astype(object).fillna("").to_dict("records") if "script" in columns else []
    for job, cells in enumerate(rows):
        script = cells["script"]
        # A campaign may be planned where its scripts are not. The export then checks them.
        if script and (folder / script).is_file():
            try:
                for request in requests_of(folder / script, shapes[job]):
                    limits_s[job] = np.fmax(limits_s[job], request_of_row(request, cells).time_limit_s)
            except DirectiveError as error:
                raise InputError(
                    f"{table.source}, {table.place(job)}: job {jobs.ids[job]!r}, {script}: {error}"
                ) from None
    if TIME_LIMIT not in table and np.isnan(limits_s).all():
        return jobs
    # The table may spell the header in another case, and the new column must replace that one.
    others = jobs.other_columns.rename(columns=lambda name: TIME_LIMIT if fold(name) == TIME_LIMIT else name)
    return replace(jobs, other_columns=others.assign(**{TIME_LIMIT: limits_s}))


def _script_requests(path: Path, shapes: tuple[Shape, ...]) -> list[Request]:
    """Return what a script asks of each batch system. With lines for both, it passes if either set can be honoured."""
    script = read_text(path)
    requests, errors = [], []
    for scheduler in schedulers_of(script):
        try:
            requests.append(read_request(script, scheduler, shapes))
        except DirectiveError as error:
            errors.append(error)
    if errors and not requests:
        raise errors[0]
    return requests
