"""`pulseplan.compare`: running several solvers on several campaigns under one budget.

A *trial* is one run of a solver on a campaign with one seed, and gives one row of the table.
"""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path

import pandas as pd

from pulseplan import arguments
from pulseplan.data.files import check_writable, write_atomically
from pulseplan.data.outputs import Destination, paths_among
from pulseplan.data.tables import table_content
from pulseplan.display import progress_bar
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.research.specs import Campaigns, SolverSpecs, named_campaigns, named_solvers, within_evaluations
from pulseplan.research.trials import COLUMNS, Row, Trial, digest, run_trial
from pulseplan.solvers.runtime.interface import Progress, ProgressCallback
from pulseplan.solvers.runtime.threads import default_threads
from pulseplan.solvers.search.options import Options

TABLE = "comparison.csv"
_FORMAT = 1  # of a saved run
_MOST_SEEDS = 10_000
_NOT_FLOATS = ("campaign", "solver", "seed", "valid", "objective", "error", "history")
_FIGURES = tuple(name for name in COLUMNS if name not in _NOT_FLOATS)


def compare(
    campaigns: Campaigns,
    solvers: SolverSpecs,
    *,
    seeds: int | Sequence[int] = 1,
    time_limit: float | None = None,
    iterations: int | None = None,
    evaluations: int | None = None,
    threads: int | None = None,
    out: str | Path | None = None,
    scheduler: str | None = None,
    show_progress: bool = True,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Plan each campaign with each solver and seed under one budget, and tabulate the replayed figures.

    Args:
        campaigns: A campaign or its path, a list of them, or a dict that names them.
        solvers: A solver, a list of them, or a dict that names them. Each is a name, a function, or a pair of one and
            its options for `plan`.
        seeds: The number of seeds, counted from 0, or a list of seeds.
        time_limit: Seconds for each run: 60 by default, and no limit if `iterations` or `evaluations` is given.
        iterations: A budget of iterations for each run.
        evaluations: A budget for each run, in place of `iterations`: genomes for "ga-serial", and children or ants for
            "ga" and "aco". It turns off their local search. A function of your own gets it as its iterations.
        threads: The number of threads for each run. The default is one for each available core.
        out: A folder for comparison.csv. Each run is saved there as it ends, and a saved run is not made again.
        scheduler: The address of a Dask scheduler, over whose workers the runs are spread.
        show_progress: Whether to show a progress bar in a terminal or notebook.
        overwrite: Whether to also replace files that this command did not write, or that were edited since. An input is
            never replaced.

    Returns:
        A row for each campaign, seed and solver. A run that fails has an `error` and no value. `cpu_time_s` covers all
        threads and worker processes of a run, but not a GPU or a solver's own Dask workers.

    Raises:
        InputError: If an argument or a solver's option is wrong, or a solver cannot keep to `evaluations`.
    """
    seed_list = _checked_seeds(seeds)
    arguments.check_budget(time_limit, iterations, 0, threads)
    arguments.check_options(Options(scheduler=scheduler))
    if evaluations is not None:
        arguments.check_count("evaluations", evaluations, least=1)
        if iterations is not None:
            raise InputError("there is a budget of both iterations and evaluations; keep one")
    specs, named = named_solvers(solvers), named_campaigns(campaigns)
    budget = {"time_limit": None if time_limit is None else float(time_limit), "iterations": iterations}
    budget["threads"] = threads or default_threads()
    for solver, options in specs.values():
        own_budget = within_evaluations(solver, options, evaluations) if evaluations else {}
        # This changes the options in `specs` in place. A solver's own budget replaces the common one.
        options |= budget | own_budget
    # Solvers take turns, so that a machine whose speed drifts favours none.
    trials = [
        Trial(name, label, solver, options | {"seed": seed})
        for name in named
        for seed in seed_list
        for label, (solver, options) in specs.items()
    ]
    inputs = paths_among([each.files for each in named.values()])
    destination = None if out is None else Destination(Path(out), "compare", inputs, overwrite)
    if destination:
        destination.check([TABLE])
    paths = _trial_paths(trials, named, out)
    rows = {index: row for index, path in enumerate(paths) if (row := _read_saved_row(path))}
    pending = [index for index in range(len(trials)) if index not in rows]
    with progress_bar(len(pending), show_progress) as bar:
        for position, row in _run_trials(named, [trials[index] for index in pending], scheduler, bar.describe):
            rows[pending[position]] = row
            if paths and row["runtime_s"] is not None:  # a run that crashed is tried again next time
                write_atomically(paths[pending[position]], json.dumps({"format": _FORMAT, **row}))
            bar.advance()
    table = pd.DataFrame([rows[index] for index in range(len(trials))], columns=list(COLUMNS))
    table = table.astype(dict.fromkeys(_FIGURES, float) | {"late_jobs": "Int64", "error": "string"})
    if destination:
        destination.write({TABLE: table_content(table.drop(columns="history"), TABLE)})
    for label, errors in table.dropna(subset="error").groupby("solver", sort=False)["error"]:
        message = f"{len(errors):,} run(s) of {label} gave no valid plan: {errors.iloc[0]}"
        warnings.warn(message, PulseplanWarning, stacklevel=2)
    return table


def _checked_seeds(given: int | Sequence[int]) -> list[int]:
    """Return the distinct seeds, from a list of them or from their number."""
    if isinstance(given, Integral) or not isinstance(given, Sequence):
        arguments.check_count("the number of seeds", given, least=1)
        given = range(min(int(given), _MOST_SEEDS + 1))
    if not 0 < len(given) <= _MOST_SEEDS:
        raise InputError(f"give from 1 to {_MOST_SEEDS:,} seeds")
    for seed in given:
        arguments.check_count("a seed", seed, least=0)
    return list(dict.fromkeys(map(int, given)))


def _trial_paths(trials: Sequence[Trial], campaigns: Mapping[str, Campaign], out: str | Path | None) -> list[Path]:
    """Return the file in which each trial is saved, or no files without a folder `out`."""
    if out is None:
        return []
    check_writable(Path(out, "runs"))
    digests = {name: digest(campaign) for name, campaign in campaigns.items()}
    return [Path(out, "runs", f"{trial.key(digests[trial.campaign])}.json") for trial in trials]


def _read_saved_row(path: Path) -> Row | None:
    """Read a saved run. Returns None if it is missing or damaged, so that it is made again."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        content = json.loads(path.read_bytes())
        if content["format"] == _FORMAT:
            return {name: content[name] for name in COLUMNS} | {"history": list(map(tuple, content["history"]))}
    return None


def _run_trials(
    campaigns: Mapping[str, Campaign], trials: Sequence[Trial], scheduler: str | None, progress: ProgressCallback
) -> Iterator[tuple[int, Row]]:
    """Run the trials, here or on Dask, and yield each one's position and row as it ends."""
    if scheduler is not None and trials:
        from pulseplan.research.dask_runs import run_on_dask

        yield from run_on_dask(campaigns, trials, scheduler, progress)
        return
    for index, trial in enumerate(trials):
        progress(Progress(f"{trial.label} on {trial.campaign}, seed {trial.settings['seed']}"))
        yield index, run_trial(campaigns[trial.campaign], trial)
