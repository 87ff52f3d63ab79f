"""Keeping compiled code between runs, even where the usual folders are read-only or their files are damaged."""

import atexit
import os
import pickle
import shutil
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

from pulseplan.models.errors import InputError


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """numba's cache, in which a file that cannot be read or written costs a compilation and not the run."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except (pickle.UnpicklingError, EOFError, OSError):
            with suppress(OSError):
                self.flush()  # saving reads the index too
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def open_cache(function: Callable[..., Any]) -> Any:
    """Return the cache of a function's compiled code: in numba's usual folder, or else among the temporary files.

    Raises InputError if no folder can be written.
    """
    with suppress(RuntimeError):  # how numba says that it can write to none of its folders
        return _ForgivingCache(function)
    try:
        # Through the environment, the processes that compile and search use the same folder.
        numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = str(_temporary_folder())
        return _ForgivingCache(function)
    except (RuntimeError, OSError):
        raise InputError(
            "the compiled solvers cannot be stored, since the package's, the home and the temporary folder are all "
            "read-only; set NUMBA_CACHE_DIR to a folder that can be written"
        ) from None


def _temporary_folder() -> Path:
    """Return a private temporary folder: if possible the same in every run, so that only the first has to compile.

    Its contents get executed, so it must be a folder that nobody else can write to.
    """
    if hasattr(os, "getuid"):
        folder = Path(tempfile.gettempdir(), f"pulseplan-cache-{os.getuid()}")
        with suppress(FileExistsError):
            folder.mkdir(mode=stat.S_IRWXU)
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and stat.S_IMODE(found.st_mode) == stat.S_IRWXU:
            return folder
    folder = Path(tempfile.mkdtemp(prefix="pulseplan-cache-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
