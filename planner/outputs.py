"""Writing a plan's files: its schedule, its summary and its report."""

import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from pulseplan.data.files import write_atomically
from pulseplan.data.outputs import Destination
from pulseplan.data.schedules import table_path
from pulseplan.data.tables import write_table
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.models.schedule import TABLE_COLUMNS
from pulseplan.report_worker import ReportWorker
from pulseplan.result import Result

_SCHEDULES = ("schedule.csv", "schedule.parquet")
_INVALID_SCHEDULE = "invalid-schedule.csv"
_PREDICTIONS = ("gpu_w", "power_w", "peak_temperature_c")
# The names of the tables of fans, supply air and transfers that go beside a schedule, such as `schedule.fans.csv`.
_SCHEDULE_TABLES, _INVALID_TABLES = (
    [table_path(Path(pulses), name).name for name in TABLE_COLUMNS] for pulses in (_SCHEDULES[0], _INVALID_SCHEDULE)
)
_VALID_PLAN = (*_SCHEDULES, *_SCHEDULE_TABLES, "summary.json", "report.html")
PLAN_FILES = (*_VALID_PLAN, _INVALID_SCHEDULE, *_INVALID_TABLES)  # all that writing a plan may replace or remove


def write_result(result: Result, destination: Destination, report_worker: ReportWorker | None = None) -> list[Path]:
    """Write a result's files in place of an earlier plan's, and return their paths.

    Only a valid schedule is ever named `schedule.*`, so that no script picks up one that breaks a rule.
    """
    destination.check(PLAN_FILES)
    directory = destination.folder
    if result.valid:
        paths = [directory / name for name in _SCHEDULES]
    else:
        _set_aside(destination)
        paths = [directory / _INVALID_SCHEDULE] if len(result.replay.pulses) else []
    # `paths[0]` is the file of pulses, after which the tables are named. An invalid schedule without pulses has
    # neither.
    tables = {table_path(paths[0], name): table for name, table in result.schedule.tables.items()} if paths else {}
    stale = [directory / name for name in (_INVALID_SCHEDULE, *_INVALID_TABLES, *_SCHEDULE_TABLES)]
    paths += [*tables, directory / "summary.json", directory / "report.html"]
    for done, path in enumerate(paths):
        try:
            # `replacing` refuses a file that may not be replaced, and afterwards records that this command wrote it.
            with destination.replacing([path.name]):
                if path in tables:
                    write_table(tables[path], path)
                else:
                    _write(result, path, report_worker)
            if done == 0:  # only now, so that a failure to write the first file leaves the rest in place
                _remove([each for each in stale if each != path])
        except (InputError, MemoryError) as error:
            if done == 0:
                raise
            _remove(paths[done:])  # they are about an earlier plan
            written = ", ".join(path.name for path in paths[:done])
            cause = error if isinstance(error, InputError) else f"{path}: there is not enough memory to make it"
            raise InputError(f"{cause}. Of this plan there is only {written}") from None
    return paths


def render_page(
    result: Result, simulation: Mapping[str, Any] | None = None, report_worker: ReportWorker | None = None
) -> str:
    """Render a result's HTML report, with the summary of a simulation if one is given.

    The `report_worker` renders it if it can, and otherwise this process does.
    """
    contents = (
        result.campaign,
        result.replay,
        result.baselines,
        result.solver,
        result.lower_bound,
        result.findings,
        result.health,
        result.robustness,
        simulation,
    )
    if report_worker and (page := report_worker(contents)):
        return page
    from pulseplan.reports.page.rendering import render_report  # matplotlib is slow to import

    return render_report(*contents)


def _write(result: Result, path: Path, report_worker: ReportWorker | None) -> None:
    if path.suffix == ".json":
        write_atomically(path, json.dumps(result.summary(), indent=2, allow_nan=False) + "\n")
    elif path.suffix == ".html":
        write_atomically(path, render_page(result, report_worker=report_worker))
    else:
        write_table(result.replay.pulses.round(dict.fromkeys(_PREDICTIONS, 3)), path)


def _remove(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _set_aside(destination: Destination) -> None:
    """Move an earlier valid plan to a subfolder, so that it does not lie beside the summary of an invalid one."""
    directory = destination.folder
    if not (directory / _SCHEDULES[0]).is_file():
        return
    for number in count(1):  # `previous` may by now hold the user's own work
        folder = directory / ("previous" if number == 1 else f"previous-{number}")
        previous = replace(destination, folder=folder, overwrite=False)
        if not folder.exists() or previous.allows(_VALID_PLAN):
            break
    with previous.replacing(_VALID_PLAN):
        _remove([folder / name for name in _VALID_PLAN])
        for name in _VALID_PLAN:
            if (directory / name).is_file():
                write_atomically(folder / name, (directory / name).read_bytes())
                (directory / name).unlink()
    warnings.warn(f"the earlier plan was moved to {folder}", PulseplanWarning, stacklevel=2)
