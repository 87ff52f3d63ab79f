"""A plan as two tables: one row a job, and one row a pulse."""

from pathlib import Path

import pandas as pd

from pulseplan.batch.folder import Terms
from pulseplan.batch.runs import Run
from pulseplan.data.tables import read_table, write_table
from pulseplan.models import hostlist
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.replay import Replay


def write_tables(campaign: Campaign, replay: Replay, runs: list[Run], kind: str, out: Path, terms: Terms) -> list[Path]:
    """`out` is the jobs' table if it has the suffix, and otherwise a folder for both."""
    suffix = f".{kind}"
    if out.suffix.lower() in (".csv", ".parquet") and out.suffix.lower() != suffix:
        raise InputError(f"{out}: the name does not fit --to {kind}; end it in {suffix}, or name a folder")
    is_file = out.suffix.lower() == suffix
    paths = [out, out.with_suffix(f".pulses{suffix}")] if is_file else [out / f"jobs{suffix}", out / f"pulses{suffix}"]
    for path, telling in zip(paths, ("walltime_s", "peak_temperature_c"), strict=True):
        if path.exists() and path.stat().st_size and telling not in read_table(path):
            raise InputError(f"{path}: the file exists and is not from an export; give --out another name")
    write_table(_jobs(campaign, replay, runs, terms), paths[0])
    write_table(replay.pulses, paths[1])
    return paths


def _jobs(campaign: Campaign, replay: Replay, runs: list[Run], terms: Terms) -> pd.DataFrame:
    jobs, runs = campaign.jobs, sorted(runs)
    table = replay.jobs.dropna(axis="columns", how="all").copy()
    table.insert(1, "app", jobs.app)
    table.insert(2, "nodes", [hostlist.fold(run.nodes) for run in runs])
    table.insert(3, "gpus_per_node", jobs.gpus_per_node)
    for position, edge in enumerate(("start", "finish"), start=4):
        table.insert(
            position,
            edge,
            (pd.Timestamp(campaign.start) + pd.to_timedelta(table[f"{edge}_s"], unit="s")).dt.round("ms"),
        )
    table["walltime_s"] = [run.walltime_s(terms.margin, terms.margin_s) for run in runs]
    table["pulses"] = [len(run.pulses) for run in runs]
    table["mean_clock_mhz"] = [
        sum(mhz * (min(end_s, run.finish_s) - start_s) for start_s, end_s, mhz in run.pulses)
        / (run.finish_s - run.start_s)
        for run in runs
    ]
    table["peak_temperature_c"] = replay.pulses.groupby("job")["peak_temperature_c"].max()[list(jobs.ids)].to_numpy()
    table["after"] = [" ".join(jobs.ids[parent] for parent in parents) for parents in jobs.after]
    others = jobs.other_columns.rename(columns=lambda name: f"{name} (given)" if name.casefold() in table else name)
    return pd.concat([table, others.reset_index(drop=True)], axis="columns")
