"""The decoder and the population's steps as CUDA kernels. No other module uses numba-cuda's compiler."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba import cuda

from pulseplan.solvers.compiled.jit import CACHE_KEYS, kernel
from pulseplan.solvers.compiled.layout import Array, Placements, Problem, ResourceProfile, Scratch
from pulseplan.solvers.compiled.population import Population, Workspace
from pulseplan.solvers.search.decoder import decode

# Link-time optimisation could fuse what `rounding_as_the_cpu` keeps apart. The CUDA simulator has no such option.
_OPTIONS = {} if cuda.config.ENABLE_CUDASIM else {"lto": False}
_decode = kernel(decode.py_func)  # type: ignore[attr-defined]


def decode_in_workspaces(
    problem: Problem, blank: ResourceProfile, workspaces: Workspace, population: Population, halt: Array
) -> None:
    """Decode the population's newcomers, each GPU thread in a workspace of its own.

    Every array of `workspaces` has an extra leading axis, which is indexed by thread.
    """
    at = cuda.grid(1)
    profile, placed, scratch = workspaces.profile, workspaces.placed, workspaces.scratch
    if at < len(workspaces.ready):
        workspace = Workspace(
            ResourceProfile(
                profile.cells[at], profile.tenants[at], profile.fits[at], profile.air[at], profile.spare[at]
            ),
            Placements(placed.assignments[at], placed.nodes[at], placed.points[at]),
            Scratch(
                scratch.params[at],
                scratch.window[at],
                scratch.scan[at],
                scratch.masks[at],
                scratch.steps[at],
                scratch.footprint[at],
                scratch.heap[at],
            ),
            workspaces.ready[at],
        )
        _decode(at, len(workspaces.ready), problem, blank, workspace, population, halt)


decode_in_workspaces.__qualname__ += "_" + CACHE_KEYS["search"]  # keys the cache, as `entry_point` does
DECODE = cuda.jit(cache=True, **_OPTIONS)(decode_in_workspaces)


def across_grid(step: Any) -> Callable[[tuple[object, ...]], None]:
    """Wrap a population step so that the threads of a CUDA grid share out its items."""
    body = kernel(step.py_func)

    def run(arguments: tuple[object, ...]) -> None:
        body(cuda.grid(1), cuda.gridsize(1), *arguments)

    return run


@cache
def kernel_for(step: Any) -> Any:
    """Return the CUDA kernel of a population step. It takes the step's arguments as one tuple."""
    return cuda.jit(**_OPTIONS)(across_grid(step))


@contextmanager
def rounding_as_the_cpu() -> Iterator[None]:
    """Within this context, compile without fused multiply-adds, for which numba-cuda has no option.

    They round differently from the CPU's code, and the last bit can decide which of two windows is cheaper.
    """
    nvvm = cuda.cudadrv.nvvm
    fusing = nvvm.compile_ir
    nvvm.compile_ir = lambda *modules, **options: fusing(*modules, **options | {"fma": False})
    try:
        yield
    finally:
        nvvm.compile_ir = fusing
