"""Backtest two real months through the command line, and then ten times the jobs.

    uv run python benchmarks/backtest.py [months] [wider] [longer] [--iterations N]

PULSEPLAN_SHARED names the folder of the reference data (default: ../shared). Run it on an otherwise idle machine with
two cores. Times are those of the whole command. Memory is the peak sum over its processes, which is read on Linux only.

`wider` has ten copies of the quiet month's jobs on ten times the nodes. `longer` has the ten copies one after another,
under the same four weeks of prices again and again. Each copy has users of its own.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import pulseplan as pp

from reference_campaigns import CAMPAIGNS

MONTHS = ("lonestar6-busy", "lonestar6-quiet")
COPIES = 10
MONTH = pd.Timedelta(weeks=4)
LONGEST_JOB = pd.Timedelta(weeks=1)  # which is left free between copies, so that they never need more nodes


class Run(NamedTuple):
    summary: dict[str, Any]
    wall_s: float
    memory_gb: float


def memory_gb(pid: int) -> float:
    """The resident memory of a process and its descendants. Pages that they share count for each."""
    with suppress(OSError, TypeError):  # it has just ended
        own_kb = int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
        return own_kb * 1024 / 1e9 + sum(memory_gb(int(child)) for child in children)
    return 0.0


def backtest(folder: Path, options: list[str]) -> Run:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "pulseplan", "backtest", folder, folder / "history.txt", "--out", out]
        began_s, peak_gb = time.monotonic(), 0.0
        with subprocess.Popen([*command, "--max-delay", "12h", *options], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak_gb = max(peak_gb, memory_gb(process.pid))
                time.sleep(0.2)
        if process.returncode:
            sys.exit(f"{folder.name}: the backtest failed")
        return Run(json.loads(Path(out, "summary.json").read_text()), time.monotonic() - began_s, peak_gb)


def write_copies(folder: Path, *, is_longer: bool) -> Path:
    month = CAMPAIGNS / MONTHS[-1]
    settings, start = (month / "campaign.toml").read_text(), pp.load(month).start
    jobs = pd.read_csv(month / "history.txt", sep="|", parse_dates=["Submit", "Start", "End"])
    copies = []
    for copy in range(COPIES):
        shift = copy * (MONTH + LONGEST_JOB) if is_longer else pd.Timedelta(0)
        # The month has no change of the clocks. With a fixed offset, its copies have none either.
        times = {name: (jobs[name] + shift).dt.strftime("%FT%T-06:00") for name in ("Submit", "Start", "End")}
        copies.append(jobs.assign(JobID=jobs["JobID"] * COPIES + copy, User=jobs["User"] + f"-{copy}", **times))
    pd.concat(copies).to_csv(folder / "history.txt", sep="|", index=False)
    prices = pd.read_csv(month / "signals.csv", parse_dates=["time"])
    if is_longer:
        own = prices[prices["time"].between(start, start + MONTH, "left")]
        repeats = range(-1, COPIES * (MONTH + LONGEST_JOB) // MONTH + 1)
        prices = pd.concat(own.assign(time=own["time"] + repeat * MONTH) for repeat in repeats)
        settings = re.sub(r"horizon_s = \d+\n", "", settings)
    else:
        settings = settings.replace("c[01-80]", f"c[001-{80 * COPIES}]")
    prices.to_csv(folder / "signals.csv", index=False)
    (folder / "campaign.toml").write_text(settings)
    return folder


def show(name: str, run: Run) -> None:
    summary = run.summary
    print(f"\n{name}: {summary['jobs']:,} jobs in {run.wall_s:.0f} s and {run.memory_gb:.2f} GB\n")
    print("| Row | Value | Saving | Of the facility | Late | Mean delay | Longest delay |\n" + "| --- " * 7 + "|")
    for key in ("as_run", "fixed_clock", "online", "hindsight"):
        row, as_run = summary[key], summary["as_run"]
        saving = as_run["value"] - row["value"]
        print(
            f"| {key} | {row['value']:,.0f} | {saving / as_run['value']:.1%} | {saving / as_run['facility_value']:.1%} "
            f"| {row['late_jobs']} | {row['mean_delay_s'] / 3600:.1f} h | {row['max_delay_s'] / 3600:.1f} h |"
        )
    late = summary["online"]["late_jobs"] / summary["jobs"]
    print(
        f"\nOnline keeps {summary['share_of_hindsight']:.1%} of hindsight's saving, with {late:.2%} of jobs late. "
        f"The lower bound is {summary['hindsight']['lower_bound']:,.0f}.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="any of months, wider and longer (default: all)")
    parser.add_argument("--iterations", metavar="N")
    arguments = parser.parse_args()
    parts = arguments.parts or ["months", "wider", "longer"]
    if unknown := set(parts) - {"months", "wider", "longer"}:
        parser.error(f"there is no part {unknown.pop()}")
    if not CAMPAIGNS.is_dir():
        print(f"Skipped: {CAMPAIGNS} is absent; set PULSEPLAN_SHARED.")
        return
    pp.plan(pp.load(CAMPAIGNS / "kth-200"), iterations=1)  # fills the cache of compiled code
    options = ["--iterations", arguments.iterations] if arguments.iterations else []
    for name in MONTHS if "months" in parts else MONTHS[-1:]:
        show(name, month := backtest(CAMPAIGNS / name, options))
    for part in (each for each in parts if each != "months"):
        with tempfile.TemporaryDirectory() as scratch:
            show(part, run := backtest(write_copies(Path(scratch), is_longer=part == "longer"), options))
        print(f"That is {run.wall_s / month.wall_s:.1f} times as long as the quiet month.")


if __name__ == "__main__":
    main()
