"""Report a failed command in one line, and exit with a status other than that of "no valid schedule"."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pulseplan.cli.terminal import discard, say
from pulseplan.models.errors import InputError

BAD_INPUT = 2  # the exit status
TRACEBACK = "PULSEPLAN_TRACEBACK"  # the environment variable that lets an unexpected error through


@contextmanager
def reporting_failures() -> Iterator[None]:
    """Turn an exception into a message on standard error and the exit status `BAD_INPUT`.

    An unexpected exception propagates instead if the environment variable that `TRACEBACK` names is set.
    """
    try:
        yield
    except SystemExit as ending:
        # typer and rich answer a closed pipe with a status of 1, and typer an EOFError too, by way of an Abort.
        cause = getattr(ending.__context__, "__cause__", None) or ending.__context__
        if ending.code != 1 or not isinstance(cause, OSError | EOFError):
            raise
        _fail(cause)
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
        request = text.partition(" for an array")[0]  # numpy goes on to list every field of the array's type
        detail = f" ({request:.100})" if request else ""
        # Code that knows what took the memory adds its own advice to the error as a note.
        advice = getattr(error, "__notes__", ["allow more memory, or give smaller input"])[0]
        return f"out of memory{detail}: {advice}"
    if isinstance(error, ImportError):
        return f"a library cannot be loaded ({text:.300}); check the installation, and any limit on memory"
    return f"unexpected {type(error).__name__}: {text:.300}; to see where it arose, set {TRACEBACK}=1"
