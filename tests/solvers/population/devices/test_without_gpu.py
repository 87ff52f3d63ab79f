"""The GPU's code without a GPU: run on emulated lanes, compiled for real chips, and chosen or passed over."""

import re
import shutil
from dataclasses import replace

import pytest

import pulseplan as pp
from pulseplan.cli.summaries import describe_plan
from pulseplan.solvers.population.devices import finding
from pulseplan.solvers.population.devices.cuda_source import cuda_source
from pulseplan.solvers.population.devices.gpu import Gpu
from pulseplan.solvers.population.search import AnnealingParams, Search

from emulated_gpu import EmulatedCuda
from gpu_cases import assert_same_generations, busy_campaign, cases, search_of

pytestmark = pytest.mark.usefixtures("_compiled")
needs_compiler = pytest.mark.skipif(shutil.which("g++") is None, reason="g++ is not installed")
CASES = cases(range(8))


@pytest.fixture
def _few_moves(monkeypatch):
    """Emulated lanes are thousands of times slower than real ones."""
    monkeypatch.setattr(Search, "annealing", replace(AnnealingParams(), moves=2))


@pytest.fixture
def emulated(monkeypatch, _few_moves):
    runtime = EmulatedCuda(warps=2)
    monkeypatch.setattr(finding, "why_no_gpu", lambda: None)
    monkeypatch.setattr(finding, "_new_runtime", lambda _: runtime)
    return runtime


def compare_with_the_cpu(name, method, runtime):
    make, entries = CASES[name]
    settings = {"entries": entries, "population": 2} | ({"mutation_rate": 0.02} if method == "ga" else {})
    gpu = search_of(make(), method, lambda model: Gpu(model, runtime), **settings)
    assert_same_generations(search_of(make(), method, **settings), gpu, 3)


@needs_compiler
@pytest.mark.usefixtures("_few_moves")
@pytest.mark.parametrize("method", ["ga", "aco"])
@pytest.mark.parametrize("name", CASES)
def test_the_kernels_equal_the_cpus_to_the_bit(name, method):
    compare_with_the_cpu(name, method, EmulatedCuda())


@needs_compiler
@pytest.mark.usefixtures("_few_moves")
@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("if (lane() == 0) target = value;\n    __syncwarp();", "if (lane() == 0) target = value;", None),
        (
            "if (!lanes_where(own.price < least_price)) continue;",
            "if (!(own.price < least_price)) continue;",
            "collectives",
        ),
        ("min(member.end - work.start, slots);", "member.end - work.start + LANES;", "buffer-overflow"),
    ],
    ids=["a missing barrier", "lanes that part", "a write past the end"],
)
def test_the_emulator_finds(right, wrong, message):
    assert cuda_source().count(right) == 1
    with pytest.raises(AssertionError, match=message):
        compare_with_the_cpu("shared", "aco", EmulatedCuda(cuda_source().replace(right, wrong)))


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_kernels_compile_within_128_registers_and_without_spills(architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC is not installed")
    _, program = nvrtc.nvrtcCreateProgram(cuda_source().encode(), b"kernels.cu", 0, [], [])
    options = [b"--std=c++17", f"-arch={architecture}".encode(), b"--ptxas-options=-v"]
    [status] = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert [int(count) <= 128 for count in re.findall(rb"Used (\d+) registers", log)] == [True, True]
    assert re.findall(rb"(\d+) bytes (?:stack frame|spill)", log) == [b"0"] * 6


@needs_compiler
@pytest.mark.parametrize("solver", ["ga", "aco"])
def test_a_plan_is_the_same_on_both_devices(solver, emulated):
    campaign, settings = busy_campaign(15, nodes=8, gpus=2), {"iterations": 5, "population": 2, "local_search": False}
    settings |= {"mutation_rate": 0.02} if solver == "ga" else {}
    on_gpu, on_cpu = (pp.plan(campaign, solver, device=device, gap=0, **settings) for device in ("gpu", "cpu"))
    assert on_gpu.valid
    assert on_gpu.search == replace(on_cpu.search, device=emulated.name)
    assert on_gpu.schedule.pulses.equals(on_cpu.schedule.pulses)


@needs_compiler
def test_short_memory_means_fewer_individuals_and_fewer_tasks_at_once(emulated):
    campaign, settings = busy_campaign(15, nodes=8), {"iterations": 1, "local_search": False, "mutation_rate": 0.01}
    emulated.memory_bytes, emulated.warps = 20_000, 1000
    with pytest.warns(pp.PulseplanWarning, match="only a population of 18 fits"):
        short = pp.plan(campaign, "ga", device="gpu", population=500, **settings)
    assert max(warps for _, warps in emulated.launches) < short.search.population == 18
    assert short.schedule.pulses.equals(
        pp.plan(campaign, "ga", device="cpu", population=18, **settings).schedule.pulses
    )
    emulated.memory_bytes = 100
    with pytest.raises(pp.InputError, match="too little free memory"):
        pp.plan(campaign, "ga", device="gpu", **settings)


@needs_compiler
@pytest.mark.parametrize(
    ("jobs", "budget", "said"),
    [
        (60, {"time_limit": 3}, "The search ran on the emulated GPU."),
        (30, {"time_limit": 3}, "The GPU was not used, since it does not pay for fewer than 50 jobs."),
        (60, {"iterations": 1}, "The GPU was not used, since a budget of iterations"),
    ],
)
def test_auto_says_whether_it_used_the_gpu(jobs, budget, said, emulated, monkeypatch):
    monkeypatch.setattr(finding, "_LEAST_TIME_S", -1)
    assert said in describe_plan(pp.plan(busy_campaign(jobs, nodes=8), **budget))
    assert bool(emulated.launches) == said.startswith("The search")


@pytest.mark.parametrize("solver", ["auto", "ga", "aco"])
def test_asking_for_a_missing_gpu_names_the_extra(solver, monkeypatch):
    monkeypatch.setattr(finding, "why_no_gpu", lambda: "CUDA finds no GPU")
    with pytest.raises(pp.InputError, match=r"\[gpu\]"):
        pp.plan(busy_campaign(), solver, device="gpu")


@pytest.mark.parametrize("solver", ["auto", "ga"])
def test_a_failing_gpu_is_an_error_only_if_it_was_asked_for(solver, monkeypatch):
    def fail(_):
        raise RuntimeError("fell off the bus")

    monkeypatch.setattr(finding, "why_no_gpu", lambda: None)
    monkeypatch.setattr(finding, "_LEAST_TIME_S", -1)
    monkeypatch.setattr(finding, "_new_runtime", fail)
    with pytest.warns(pp.PulseplanWarning, match="the GPU failed"):
        result = pp.plan(busy_campaign(60, nodes=8), solver, time_limit=3)
    assert result.valid
    assert result.search.why_not_gpu == "it failed: fell off the bus"
    with pytest.raises(RuntimeError, match="fell off"):
        pp.plan(busy_campaign(60, nodes=8), solver, device="gpu", iterations=1)
