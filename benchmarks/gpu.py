"""The GPU's tests, then its speed and its plans against the cores of its host, in eight minutes from cold.

    uv run --extra gpu python benchmarks/gpu.py [--out FILE] [--skip-tests]

It plans reference campaigns if PULSEPLAN_SHARED has them, and otherwise a generated one. The figures are printed and
written to FILE, with the names of the hardware. benchmarks/gpu_wheels.py prepares a machine that has no network.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from statistics import median

from llvmlite.binding import get_host_cpu_name

import pulseplan as pp
from pulseplan.solvers.population.devices.cpu import Cpu
from pulseplan.solvers.population.devices.finding import open_gpu, why_no_gpu
from pulseplan.solvers.runtime import first_run
from pulseplan.solvers.runtime.threads import default_threads

from large_campaign import write_campaign
from reference_campaigns import CAMPAIGNS, plan
from throughput import insertions_per_s

NAMES = ("kth-1000", "alibaba-2000", "hard/a-loaded")
CPU_S, SHORT_S, LONG_S = 60, 3, 10
SEEDS = range(3)  # of the short runs, whose median is given
CORES_PER_RUN = 4  # runs on two cores go side by side only where each leaves as many idle
TESTS = Path(__file__).parents[1] / "tests/solvers/population/devices/test_on_gpu.py"


def compile_kernels() -> str:
    from pulseplan.solvers.population.devices.cuda import Cuda

    runtime, began_s = Cuda(), time.monotonic()
    runtime.compile()
    took = f"The kernels were ready in {time.monotonic() - began_s:.1f} s, and {runtime.warps:,} warps run at once."
    return f"{runtime.name}, in a host with {default_threads()} cores of {get_host_cpu_name()}. {took}"


def speeds(folders: dict[str, Path]) -> Iterator[str]:
    yield "\n| Campaign | Insertions a second, 1 core | GPU | Ratio |\n| --- | --- | --- | --- |"
    for name, folder in folders.items():
        devices = [lambda model: Cpu(model, 1), lambda model: open_gpu(model, pp.Stop())]
        core, gpu = insertions_per_s(pp.load(folder), devices)
        yield f"| {name} | {core:,.0f} | {gpu:,.0f} | {gpu / core:.0f} |"


def plans(folders: dict[str, Path]) -> Iterator[str]:
    """Times are those of the whole of `plan`. The GPU is started already, and has two cores beside it."""

    def on_cores(folder: Path) -> str:
        run = plan(folder, "--device", "cpu", "--threads", 2, "--time-limit", CPU_S)
        return f"{run.value:.6g} ({run.late_jobs})"

    def on_gpu(campaign: pp.Campaign, solver: str, time_limit_s: float, seeds: range) -> str:
        settings = {"device": "gpu", "threads": 2, "time_limit": time_limit_s}
        settings |= {} if solver == "auto" else {"local_search": False}
        results = [pp.plan(campaign, solver, seed=seed, **settings) for seed in seeds]
        return f"{median(each.value for each in results):.6g} ({max(each.late_jobs for each in results)})"

    titles = (f"`auto`, 2 cores, {CPU_S} s", f"`ga`, {SHORT_S} s", f"`aco`, {SHORT_S} s", f"`auto`, {LONG_S} s")
    yield f"\n| Campaign | {' | '.join(titles)} |\n| --- | --- | --- | --- | --- |"
    with ThreadPoolExecutor(max(default_threads() // CORES_PER_RUN, 1)) as pool:
        references = list(pool.map(on_cores, folders.values()))
    for (name, folder), reference in zip(folders.items(), references, strict=True):
        campaign = pp.load(folder)
        cells = [on_gpu(campaign, solver, SHORT_S, SEEDS) for solver in ("ga", "aco")]
        yield f"| {name} | {reference} | {' | '.join(cells)} | {on_gpu(campaign, 'auto', LONG_S, range(1))} |"


def stopping(folder: Path) -> Iterator[str]:
    campaign, signalled_s, reported_s = pp.load(folder), [], {}

    def press_ctrl_c() -> None:
        signalled_s.append(time.monotonic())
        signal.raise_signal(signal.SIGINT)

    def note(progress: pp.Progress) -> None:
        reported_s[progress.stage] = time.monotonic()

    threading.Timer(LONG_S / 2, press_ctrl_c).start()
    pp.plan(campaign, "ga", device="gpu", local_search=False, gap=0, progress=note)
    searched_s, returned_s = reported_s["genetic search"] - signalled_s[0], time.monotonic() - signalled_s[0]
    yield f"\nAfter Ctrl-C the search ended in {searched_s:.2f} s, and `plan` returned in {returned_s:.2f} s."


def figures(scratch: Path) -> Iterator[str]:
    folders = {Path(name).name: CAMPAIGNS / name for name in NAMES if (CAMPAIGNS / name).is_dir()}
    folders = folders or {"generated": write_campaign(scratch, 1000, racks=10, rack_nodes=10, days=14)}
    yield from speeds(folders)
    yield from plans(folders)
    yield from stopping(next(iter(folders.values())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu-figures.md"), metavar="FILE")
    parser.add_argument("--skip-tests", action="store_true")
    options = parser.parse_args()
    if reason := why_no_gpu():
        sys.exit(f"There is nothing to measure: {reason}.")
    began_s = time.monotonic()
    for stage in first_run.SEARCH_STAGES:  # each in a process of its own
        first_run.start_compiling([stage], 1)
    hardware = compile_kernels()
    first_run.compile_now(*first_run.SEARCH_STAGES)
    if not options.skip_tests and subprocess.run([sys.executable, "-m", "pytest", "-q", "-n0", TESTS]).returncode:
        sys.exit("The GPU's tests failed, so its speed would mean nothing.")
    with options.out.open("w") as file, tempfile.TemporaryDirectory() as scratch:
        for line in chain([hardware], figures(Path(scratch))):
            print(line, flush=True)
            print(line, file=file, flush=True)
    print(f"\nAll this took {time.monotonic() - began_s:.0f} s.")


if __name__ == "__main__":
    main()
