"""The command `pulseplan front`, which finds the Pareto front of two objectives."""

from pathlib import Path
from typing import Annotated

import typer

import pulseplan
from pulseplan.cli.options import CampaignFile, Iterations, Overwrite, Seed, Threads, TimeLimit
from pulseplan.cli.plan import time_for_search_s
from pulseplan.cli.replay import NOT_VALID
from pulseplan.cli.terminal import exit_interrupted, progress_line, say
from pulseplan.solvers.runtime.clock import now_s

_MOST_ROWS = 12  # of the table that is printed; front.csv has every point


def front(
    campaign_file: CampaignFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for front.csv and the schedules.")],
    objectives: Annotated[
        str, typer.Option(metavar="A,B", help="Two of energy, cost, carbon and makespan.")
    ] = "energy,makespan",
    points: Annotated[int, typer.Option(metavar="N", help="The most schedules to keep.")] = 100,
    time_limit: TimeLimit = None,
    iterations: Iterations = None,
    seed: Seed = 0,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the trade-off between two objectives, with a checked schedule for each point. Exits with 1 if none is."""
    began_s = now_s()
    from pulseplan.arguments import check_time_limit
    from pulseplan.cli.summaries import figure
    from pulseplan.data.outputs import Destination
    from pulseplan.fronts import files_in
    from pulseplan.fronts import front as find_front

    check_time_limit(time_limit)
    campaign = pulseplan.load(campaign_file)
    # Refuse a folder that the results may not be written to before the search, and not after it.
    Destination(out, "front", campaign.files, overwrite).check(files_in(out))
    with progress_line() as progress:
        found = find_front(
            campaign,
            [name.strip().lower() for name in objectives.split(",")],
            points=points,
            # The limit is for the whole command, so the time spent so far and a reserve are taken off.
            time_limit=time_for_search_s(time_limit, iterations, len(campaign.jobs), began_s),
            iterations=iterations,
            seed=seed,
            threads=threads,
            progress=progress,
        )
        found.write(out, overwrite=overwrite)
    if found.interrupted and not found.schedules:
        exit_interrupted("No schedule was found yet.")
    if not found.schedules:
        say(f"No valid schedule: {found.explanation}", err=True)
        raise typer.Exit(NOT_VALID)
    table = found.to_frame().reset_index()
    last = len(found.schedules) - 1
    # Evenly spaced points, with both ends.
    shown = sorted({round(row * last / (_MOST_ROWS - 1)) for row in range(_MOST_ROWS)})
    say(table.iloc[shown].to_string(index=False, float_format=figure))
    ending = " The search was interrupted." if found.interrupted else ""
    say(f"\nWrote front.csv and {len(table)} valid schedule(s) to {out}.{ending}")
