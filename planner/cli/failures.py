"""How a command ends when it cannot do its work: with one line, and never with the status of "no valid schedule"."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pulseplan.cli.terminal import discard, say
from pulseplan.models.errors import InputError

BAD_INPUT = 2
TRACEBACK = "PULSEPLAN_TRACEBACK"  # the environment variable that lets an unexpected error through


@contextmanager
def reporting_failures() -> Iterator[None]:
    try:
        yield
    except SystemExit as ending:
        # typer and rich answer a closed pipe, or input that ends too soon, with a status of 1.
        if ending.code != 1 or not isinstance(ending.__context__, OSError | EOFError):
            raise
        _fail(ending.__context__)
    except Exception as error:
        if os.environ.get(TRACEBACK) and not isinstance(error, InputError | OSError | MemoryError):
            raise
        _fail(error)


def _fail(error: Exception) -> None:
    say(f"error: {_describe(error)}", err=True)
    if isinstance(error, OSError) and sys.stdout is not None:
        discard(sys.stdout)
    sys.exit(BAD_INPUT)


def _describe(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):  # from a library: printing the help, say, or starting a process
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror or error}"
    text = " ".join(str(error).split())
    if isinstance(error, MemoryError):
        detail = f" ({text})" if text else ""
        return f"out of memory{detail}; allow more memory, or give smaller input"
    if isinstance(error, ImportError):
        return f"a library cannot be loaded ({text:.300}); check the installation, and any limit on memory"
    return f"unexpected {type(error).__name__}: {text:.300}; to see where it arose, set {TRACEBACK}=1"
