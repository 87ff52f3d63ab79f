"""The decorators that compile kernels with numba, and the keys under which the compiled code is cached.

A *kernel* is called only by other compiled code. An *entry point* is called from Python, and is compiled and cached
together with all the kernels that it uses.
"""

import hashlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name
from numba.extending import register_jitable

from pulseplan.solvers.runtime.cache import open_cache

Function = TypeVar("Function", bound=Callable[..., Any])

# Without its runtime numba can neither allocate nor count references, which keeps kernels quick.
# With numpy's error model, a division by zero raises no exception. No kernel needs a wrapper to be called from C.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


# Code in one of these folders of `solvers` calls only into that folder and those before it.
_FOLDERS = ("kernels/core", "kernels/placing", "kernels/moves", "kernels/windows")
_LEAVES = ("kernels/packing", "pooled/assignment")  # these call only the first folder
# Part of every key, since a cluster's machines often share a home folder.
_MACHINE = repr((numba.__version__, sys.version, get_host_cpu_name(), get_host_cpu_features().flatten()))


def _hash_sources() -> dict[str, str]:
    """Return a cache key for each folder, which covers its own sources and those that it may call."""
    keys = {}
    key = _hash_files(_MACHINE, [Path(__file__)])
    for folder in _FOLDERS:
        key = _hash_folder(key, folder)
        keys[Path(folder).name] = key
    for folder in _LEAVES:
        keys[Path(folder).name] = _hash_folder(keys["core"], folder)
    return keys


def _hash_folder(earlier_key: str, folder: str) -> str:
    return _hash_files(earlier_key, sorted((Path(__file__).parents[1] / folder).glob("*.py")))


def _hash_files(earlier_key: str, sources: Iterable[Path]) -> str:
    return hashlib.sha256(earlier_key.encode() + b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]


CACHE_KEYS = _hash_sources()
KERNEL_NAMES: set[str] = set()  # the warm-up compiles these only as parts of their entry points


def kernel(function: Function) -> Function:
    """Mark a function that other kernels call. Called from Python, it runs uncompiled."""
    KERNEL_NAMES.add(function.__qualname__)
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inlined_kernel(function: Function) -> Function:
    """Mark a kernel to be inlined, for when passing its tuples of arrays would cost more than its work."""
    KERNEL_NAMES.add(function.__qualname__)
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def entry_point(function: Function) -> Function:
    """Compile and cache a kernel that Python calls. It releases the GIL, so threads can run it in parallel."""
    # numba names cache files after `__qualname__`, and by itself notices changes only in the function's own file.
    # The module name's last part but one is the function's folder, whose key changes with any source that it may call.
    function.__qualname__ += "_" + CACHE_KEYS[function.__module__.split(".")[-2]]
    return _cached(function)


def foreign_entry_point(function: Function, sources: Iterable[Path]) -> Function:
    """Make an entry point of a function outside the kernel folders. A change in `sources` invalidates its cache."""
    function.__qualname__ += "_" + _hash_files(_MACHINE, sources)
    return _cached(function)


def _cached(function: Function) -> Function:
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = open_cache(function)  # what `cache=True` does, with a cache of our own
    return cast(Function, dispatcher)


def cache_folder(entry: Any) -> Path:
    """Return the folder in which an entry point's compiled code is cached."""
    return Path(entry.stats.cache_path)


def is_compiled(entry: Any) -> bool:
    """Return whether the entry point can be called without compiling it first."""
    if numba.config.DISABLE_JIT or entry.signatures:
        return True
    # It is not loaded in this process, so look on disk, where numba keeps compiled code in .nbc files.
    return any(cache_folder(entry).glob(f"*.{entry.py_func.__qualname__}-*.nbc"))
