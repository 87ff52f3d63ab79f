"""The steps as CUDA kernels. This is the only module that uses numba-cuda's compiler."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba import cuda

from pulseplan.solvers.compiled.jit import CACHE_KEYS, kernel
from pulseplan.solvers.compiled.layout import Array, Placements, Problem, ResourceProfile, Scratch
from pulseplan.solvers.compiled.population import Population, Workspace
from pulseplan.solvers.search.decoder import decode

# Optimising at link time could fuse again what `rounding_as_the_cpu` keeps apart. The simulator has no such option.
_OPTIONS = {} if cuda.config.ENABLE_CUDASIM else {"lto": False}
_decode = kernel(decode.py_func)  # type: ignore[attr-defined]


def decode_in_workspaces(
    problem: Problem, blank: ResourceProfile, workspaces: Workspace, population: Population, halt: Array
) -> None:
    """Each array of `workspaces` has one more axis in front, and each thread takes one entry of it."""
    at, profile, placed, scratch = cuda.grid(1), workspaces.profile, workspaces.placed, workspaces.scratch
    if at < len(workspaces.ready):
        workspace = Workspace(
            ResourceProfile(
                profile.cells[at], profile.tenants[at], profile.fits[at], profile.air[at], profile.spare[at]
            ),
            Placements(placed.assignments[at], placed.nodes[at], placed.points[at]),
            Scratch(
                scratch.params[at],
                scratch.window[at],
                scratch.lane[at],
                scratch.masks[at],
                scratch.steps[at],
                scratch.footprint[at],
                scratch.heap[at],
            ),
            workspaces.ready[at],
        )
        _decode(at, len(workspaces.ready), problem, blank, workspace, population, halt)


decode_in_workspaces.__qualname__ += "_" + CACHE_KEYS["search"]  # as for an entry point
DECODE = cuda.jit(cache=True, **_OPTIONS)(decode_in_workspaces)


def across_grid(step: Any) -> Callable[[tuple[object, ...]], None]:
    body = kernel(step.py_func)

    def run(arguments: tuple[object, ...]) -> None:
        body(cuda.grid(1), cuda.gridsize(1), *arguments)

    return run


@cache
def kernel_for(step: Any) -> Any:
    return cuda.jit(**_OPTIONS)(across_grid(step))


@contextmanager
def rounding_as_the_cpu() -> Iterator[None]:
    """Compile without fused multiply-adds, for which numba-cuda has no option.

    They round differently, and a last bit can decide which of two windows is cheaper.
    """
    nvvm = cuda.cudadrv.nvvm
    fusing = nvvm.compile_ir
    nvvm.compile_ir = lambda *modules, **options: fusing(*modules, **options | {"fma": False})
    try:
        yield
    finally:
        nvvm.compile_ir = fusing
