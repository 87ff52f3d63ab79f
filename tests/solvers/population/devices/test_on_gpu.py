"""What only a real GPU can show."""

import gc

import pytest

import pulseplan as pp
from pulseplan.solvers.population.devices.finding import open_gpu, why_no_gpu

from gpu_cases import assert_same_generations, busy_campaign, cases, search_of

pytestmark = [
    pytest.mark.skipif(why_no_gpu() is not None, reason=str(why_no_gpu())),
    pytest.mark.usefixtures("_compiled"),
]
CASES = cases(range(30))


def gpu_for(model):
    return open_gpu(model, pp.Stop())


@pytest.mark.parametrize("method", ["ga", "aco"])
@pytest.mark.parametrize("name", CASES)
def test_generations_match_the_cpus(name, method):
    make, entries = CASES[name]
    settings = {"entries": entries, "population": 24}
    assert_same_generations(search_of(make(), method, **settings), search_of(make(), method, gpu_for, **settings), 4)


def test_more_tasks_than_warps_match_the_cpus():
    settings = {"population": 6000, "mutation_rate": 0.02}
    campaign = busy_campaign(30, nodes=3, gpus=4)
    assert_same_generations(search_of(campaign, "ga", **settings), search_of(campaign, "ga", gpu_for, **settings), 2)


def test_a_running_kernel_can_be_stopped():
    whole, cut = (search_of(busy_campaign(400, slack_h=100), "aco", gpu_for, population=4) for _ in range(2))
    whole.advance(bool)
    cut.advance(pp.Stop(0.01))
    assert 0 < cut.insertions < whole.insertions / 2


@pytest.mark.parametrize("solver", ["ga", "aco"])
def test_a_plan_is_the_same_on_both_devices(solver):
    campaign, settings = busy_campaign(nodes=8, gpus=2), {"iterations": 9, "population": 64, "local_search": False}
    on_gpu, on_cpu = (pp.plan(campaign, solver, device=device, gap=0, **settings) for device in ("gpu", "cpu"))
    assert on_gpu.valid
    assert on_gpu.search.device != on_cpu.search.device
    assert on_gpu.search.insertions == on_cpu.search.insertions > 0
    assert on_gpu.schedule.pulses.equals(on_cpu.schedule.pulses)


def test_auto_searches_on_the_gpu_and_frees_its_memory():
    import cupy

    campaign = busy_campaign(200, nodes=10)
    pp.plan(campaign, "aco", device="gpu", iterations=1)  # loads the kernels
    gc.collect()
    free_bytes = cupy.cuda.Device().mem_info[0]
    result = pp.plan(campaign, time_limit=10)
    assert result.valid
    assert result.search.device != "cpu"
    assert cupy.cuda.Device().mem_info[0] == free_bytes


def test_the_population_shrinks_when_memory_is_short():
    import cupy

    campaign = busy_campaign(200, nodes=10)
    pp.plan(campaign, "aco", device="gpu", iterations=1)
    taken = cupy.cuda.Memory(cupy.cuda.Device().mem_info[0] - 60 * 2**20)
    with pytest.warns(pp.PulseplanWarning, match="fits in the GPU's memory"):
        result = pp.plan(campaign, "ga", device="gpu", population=60_000, iterations=2, local_search=False)
    del taken
    assert result.valid
    assert 100 < result.search.population < 10_000
