"""The command `pulseplan compare`, which benchmarks several solvers under one budget."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pulseplan
from pulseplan.cli import options
from pulseplan.cli.replay import NOT_VALID
from pulseplan.cli.terminal import interruptible, say
from pulseplan.models.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# The columns of the comparison that are printed, with their headings.
_HEADINGS = {
    "value": "value",
    "gap": "gap",
    "late_jobs": "late",
    "total_lateness_s": "lateness",
    "mean_wait_s": "mean wait",
    "max_wait_s": "max wait",
    "peak_temperature_c": "peak C",
    "time_to_first_s": "first s",
    "time_to_best_s": "best s",
    "cpu_time_s": "CPU s",
}


def compare(
    campaign_files: Annotated[
        list[Path],
        typer.Argument(
            metavar="CAMPAIGN...", help="Each a campaign.toml, or the folder that holds it.", readable=False
        ),
    ],
    solver: Annotated[
        list[str] | None,
        typer.Option(
            "--solver",
            "--solvers",
            metavar="NAME,...",
            help="With options as in ga:population=64:seeding=false. Repeatable. Default: easy,ga,aco,auto.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each run here as it ends, and resume from those.")
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Runs of each solver on each campaign.")] = 1,
    time_limit: Annotated[float | None, typer.Option(metavar="S", help="Seconds for each run. Default: 60.")] = None,
    iterations: options.Iterations = None,
    evaluations: Annotated[int | None, typer.Option(metavar="N", help="A budget of genomes, children or ants.")] = None,
    threads: options.Threads = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Run several solvers under one budget, and compare their replayed plans. Exits with 1 if none is valid."""
    solver_specs = [_parse_solver(word) for text in solver or ["easy,ga,aco,auto"] for word in text.split(",")]
    with interruptible(lambda: _describe_saved(out)):
        table = pulseplan.compare(
            campaign_files,
            solver_specs,
            seeds=seeds,
            time_limit=time_limit,
            iterations=iterations,
            evaluations=evaluations,
            threads=threads,
            out=out,
            scheduler=scheduler,
            overwrite=overwrite,
        )
    written = f"\n\nWrote comparison.csv to {out}." if out else ""
    say(table.to_json(orient="records", double_precision=15) if as_json else _describe(table) + written)
    if table["runtime_s"].isna().all():  # every run failed, so nothing is known about the campaigns
        raise InputError(f"no run came to an end: {table['error'].iloc[0]}")
    if not table["valid"].any():
        raise typer.Exit(NOT_VALID)


def _describe_saved(out: Path | None) -> str:
    """Say what an interrupted comparison leaves behind."""
    if out is None:
        return ""
    if any((out / "runs").glob("*.json")):
        return f"The runs that ended are in {out}; run the same command to go on."
    return "No run was saved yet."


def _parse_solver(word: str) -> tuple[str, dict[str, Any]]:
    """Split a text such as `ga:population=64` into the solver's name and its options, read as JSON where possible."""
    name, *settings = word.strip().split(":")
    given: dict[str, Any] = {key.replace("-", "_"): text for key, text in options.pairs(settings, "--solver").items()}
    for key, text in given.items():
        with suppress(ValueError):
            given[key] = json.loads(text.lower())
    return name, given


def _describe(table: "pd.DataFrame") -> str:
    """Tabulate each solver's medians over the seeds, and its paired differences from the first solver."""
    from pulseplan.reports.wording import duration

    runs = table.astype({"late_jobs": float}).groupby(["campaign", "solver"], sort=False)
    medians = runs[list(_HEADINGS)].median().rename(columns=_HEADINGS)
    medians.insert(0, "valid", runs["valid"].sum().astype(str) + "/" + runs.size().astype(str))
    formats: Any = {"value": "{:.6g}".format, "gap": "{:.2%}".format, "late": "{:g}".format}
    formats |= {"lateness": duration, "mean wait": duration, "max wait": duration}
    text = "Medians over the seeds:\n" + medians.to_string(formatters=formats, float_format="{:.1f}".format, na_rep="-")
    if table["solver"].nunique() == 1:
        return text
    # `paired` gives each solver's difference in value as a share, and `low` and `high` are its interval's ends.
    shares: Any = dict.fromkeys(["difference", "low", "high"], "{:+.2%}".format)
    pairs = pulseplan.paired(table).to_string(formatters=shares, float_format="{:+.1f}".format, na_rep="-")
    return f"{text}\n\nValue against {table['solver'].iloc[0]}, with 95% intervals:\n{pairs}"
