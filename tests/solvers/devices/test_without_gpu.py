"""The GPU's path, as far as it can be followed without one: simulated, and compiled for compute capability 9.0."""

import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import pulseplan as pp
from pulseplan.solvers.compiled import jit
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.devices import finding
from pulseplan.solvers.evolution import config
from pulseplan.solvers.evolution.genetic import initial_population
from pulseplan.solvers.evolution.search import State
from pulseplan.solvers.options import Options
from pulseplan.solvers.runtime import first_run

import simulated_gpu

pytestmark = pytest.mark.usefixtures("_compiled")
pytest.importorskip("numba_cuda", reason="numba-cuda is not installed")


@pytest.mark.parametrize("check", ["ga", "aco", "plans"])
def test_the_simulated_gpu_matches_the_cpu(check):
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    run = subprocess.run([sys.executable, Path(simulated_gpu.__file__), check], env=environment, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()


def launches_of_both_solvers(monkeypatch):
    """The arguments of each kernel, as a search passes them."""
    from pulseplan.solvers.devices.gpu import Gpu

    launches, instance = {}, Instance(simulated_gpu.long_campaign())
    monkeypatch.setattr(Gpu, "_launch", lambda _, kernel, threads, block, *given: launches.setdefault(kernel, given))
    state = State(0, initial_population(instance.problem, None, 4, np.random.default_rng(0)))
    for method in ("ga", "aco"):
        search = config.PopulationConfig(method, Options(), None).on(
            Gpu(instance, simulated_gpu.HostMemory(), 4), state, 4
        )
        search.begin(bool)
        search.advance(bool)
    return launches


def test_every_kernel_compiles_to_ptx_that_rounds_as_the_cpu(monkeypatch):
    from numba import cuda
    from numba.cuda.typing.typeof import typeof

    from pulseplan.solvers.devices.cuda_kernels import rounding_as_the_cpu

    monkeypatch.setattr(cuda.dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
    launches = launches_of_both_solvers(monkeypatch)
    assert len(launches) == 8
    for kernel, arguments in launches.items():
        with rounding_as_the_cpu():
            ptx, _ = cuda.compile_ptx(kernel.py_func, tuple(map(typeof, arguments)), cc=(9, 0))
        assert ".target sm_90" in ptx
        assert not re.search(r"\bfma\.|\b(mul|add|sub)\.f(32|64)", ptx)  # without .rn the assembler may fuse them
        assert "NRT_" not in ptx  # nothing is allocated
        parameters = re.search(r"\.entry [^(]*\(([^)]*)\)", ptx)[1]
        assert 8 * parameters.count(".param") <= 4096


def test_the_first_run_can_tell_whether_the_gpus_decoder_is_cached(monkeypatch, tmp_path):
    from pulseplan.solvers.devices.cuda_kernels import DECODE

    assert jit.cache_folder(DECODE).is_dir()
    monkeypatch.setattr(jit, "cache_folder", lambda _: tmp_path)
    assert not first_run.is_ready(first_run.GPU)
    (tmp_path / DECODE._cache._cache_file._data_name(1)).touch()
    assert first_run.is_ready(first_run.GPU)


def test_arrays_in_device_memory_have_the_types_that_were_compiled(monkeypatch):
    """CuPy's part is played by numpy, and the driver's by a bare pointer."""
    from numba import cuda
    from numba.cuda.typing.typeof import typeof

    class Bytes(np.ndarray):
        data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))

    cupy = SimpleNamespace(zeros=lambda *given: np.zeros(*given).view(Bytes), asarray=np.asarray, asnumpy=np.array)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(cuda.api, "current_context", lambda: None)
    monkeypatch.setattr(cuda.cudadrv.devices, "get_context", lambda: None)
    monkeypatch.setattr(cuda, "from_cuda_array_interface", inspect.unwrap(cuda.from_cuda_array_interface))
    memory_class = runpy.run_module("pulseplan.solvers.devices.cupy_memory")["CupyMemory"]
    memory, instance = memory_class.__new__(memory_class), Instance(simulated_gpu.long_campaign())
    for array in (each for each in (*instance.problem, *instance.new_profile()) if isinstance(each, np.ndarray)):
        for copies in ((), (3,)):
            view, expected = memory.put(array, copies), simulated_gpu.HostMemory().put(array, copies)
            assert typeof(view) == typeof(expected)
            np.testing.assert_array_equal(memory.get(view), expected)


def test_only_as_many_desks_as_fit_are_made(monkeypatch):
    from pulseplan.solvers.devices.gpu import Gpu

    instance, memory = Instance(simulated_gpu.long_campaign()), simulated_gpu.HostMemory()
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**6)
    gpu = Gpu(instance, memory, 10_000)
    taken = sum(array.nbytes for part in gpu._workspaces[:3] for array in part)
    assert 0.4e6 < taken < 1e6
    monkeypatch.setattr(memory, "free_bytes", lambda: 1000)
    with pytest.raises(pp.InputError, match="the GPU lacks"):
        Gpu(instance, memory, 1)


@pytest.mark.parametrize("solver", ["auto", "ga", "aco"])
def test_asking_for_a_missing_gpu_names_the_extra(solver, monkeypatch):
    monkeypatch.setattr(finding, "why_no_gpu", lambda: "CUDA finds no GPU")
    with pytest.raises(pp.InputError, match=r"pulseplan\[gpu\]"):
        pp.plan(simulated_gpu.long_campaign(), solver, device="gpu")


@pytest.mark.parametrize("solver", ["auto", "ga"])
def test_a_failing_gpu_is_an_error_only_if_it_was_asked_for(solver, monkeypatch):
    def fail(*_):
        raise MemoryError("out of memory")

    monkeypatch.setattr(finding, "why_no_gpu", lambda: None)
    monkeypatch.setattr(finding, "_LEAST_TIME_S", 0)
    monkeypatch.setattr(config, "open_gpu", fail)
    with pytest.warns(pp.PulseplanWarning, match="the GPU failed"):
        assert pp.plan(simulated_gpu.long_campaign(), solver, time_limit=3).valid
    with pytest.raises(MemoryError):
        pp.plan(simulated_gpu.long_campaign(), solver, device="gpu", iterations=1)
