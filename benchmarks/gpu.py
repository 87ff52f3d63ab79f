"""The GPU's tests, then its speed against the cores of its host. It needs no reference data.

    uv run --extra gpu python benchmarks/gpu.py [--out FILE] [--skip-tests]

The figures are printed and written to FILE, with the names of the hardware.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from llvmlite.binding import get_host_cpu_name

import pulseplan as pp
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.devices.cpu import Cpu
from pulseplan.solvers.devices.device import Device, new_population
from pulseplan.solvers.devices.finding import GPU_POPULATION, open_gpu, why_no_gpu
from pulseplan.solvers.evolution.genetic import initial_population
from pulseplan.solvers.operators.selection import copy_genomes
from pulseplan.solvers.runtime.threads import default_threads

from large_campaign import write_campaign

SIZES = {200: 7, 1000: 14}  # jobs, and days; both on 100 nodes
THREADS_PER_BLOCK = (1, 4, 16, 32)
MOST_DECODE_S = 15  # for each of these, so that the whole run keeps under eight minutes
PLAN_S = 20
TESTS = Path(__file__).parents[1] / "tests/solvers/devices/test_on_gpu.py"


def decodes_per_s(device: Device, genomes: np.ndarray, count: int) -> float:
    """Of those that were finished."""
    population, rows = new_population(device, 0, count), np.arange(count)
    device.run(
        copy_genomes, count, device.put(genomes), device.put(rows % len(genomes)), population.genomes, device.put(rows)
    )
    began_s = time.monotonic()
    device.decode(population, pp.Stop(MOST_DECODE_S))
    finished = np.isfinite(device.get(population.scores)["unplaced"]).sum()
    return finished / (time.monotonic() - began_s)


def speeds(campaign: pp.Campaign, gpu_for: Callable[[Instance], Device]) -> Iterator[str]:
    instance = Instance(campaign)
    genomes, cores = initial_population(instance.problem, {}, 64, np.random.default_rng(0)), default_threads()
    one, every = (decodes_per_s(Cpu(instance, threads), genomes, 64 * threads) for threads in (1, cores))
    yield f"{len(campaign.jobs)} jobs: {one:.4g} decodes a second on one core, {every:.4g} on all {cores}."
    gpu = gpu_for(instance)
    decodes_per_s(gpu, genomes, 1)  # compiles the small kernels
    for threads in dict.fromkeys([gpu.threads_per_block, *THREADS_PER_BLOCK]):
        gpu.threads_per_block = threads
        rate = decodes_per_s(gpu, genomes, gpu.width)
        ratios = f"{rate / one:.1f} times one core, {rate / every:.1f} times all"
        yield f"- {gpu.width} at once, {threads} in a block: {rate:.4g} a second, {ratios}"


def plans(campaign: pp.Campaign) -> Iterator[str]:
    for solver in ("ga", "aco"):
        for device in ("cpu", "gpu"):
            result = pp.plan(campaign, solver, device=device, time_limit=PLAN_S, local_search=False)
            yield f"- {solver} alone on the {device}, {PLAN_S} s: {result.value:.6g} with {result.late_jobs} late"


def generated(jobs: int) -> pp.Campaign:
    with tempfile.TemporaryDirectory() as folder:
        return pp.load(write_campaign(Path(folder), jobs, racks=10, rack_nodes=10, days=SIZES[jobs]))


def figures() -> Iterator[str]:
    from pulseplan.solvers.devices.cupy_memory import CupyMemory

    yield f"{CupyMemory().name}, in a host with {default_threads()} cores of {get_host_cpu_name()}."
    pp.plan(generated(min(SIZES)), "aco", iterations=1, local_search=False)  # fills the cache of compiled code
    for jobs in SIZES:
        yield from speeds(
            generated(jobs), lambda each: open_gpu(each, "gpu", GPU_POPULATION, pp.Stop(), lambda _: None)
        )
    yield from plans(generated(min(SIZES)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu-figures.md"), metavar="FILE")
    parser.add_argument("--skip-tests", action="store_true")
    options = parser.parse_args()
    if reason := why_no_gpu():
        sys.exit(f"There is nothing to measure: {reason}.")
    if not options.skip_tests and subprocess.run([sys.executable, "-m", "pytest", "-xn0", TESTS]).returncode:
        sys.exit("The GPU's tests failed, so its speed would mean nothing.")
    with options.out.open("w") as file:
        for line in figures():
            print(line, flush=True)
            print(line, file=file, flush=True)


if __name__ == "__main__":
    main()
