"""Progress on standard error: the console that all bars share, and the bar of first-run compilation."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_NOTICE = "First run: compiling the solvers, once. The time limit does not run meanwhile."


@cache
def shared_console() -> Console:
    """Return the console for all progress bars. On separate consoles they would draw over each other."""
    return Console(stderr=True, force_jupyter=False)


@contextmanager
def compilation_bar(total: int) -> Iterator[Callable[[int], None]]:
    """Announce first-run compilation, and show a progress bar if standard error is a terminal.

    Yields a function to call with the number of entry points compiled so far, out of `total`.
    """
    if sys.stderr is None:
        yield lambda done: None
        return
    with suppress(OSError):  # a message that cannot be shown is no reason to give up the work
        print(_NOTICE, file=sys.stderr, flush=True)
    columns = (TextColumn("compiling"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=shared_console(), transient=True, disable=not sys.stderr.isatty()) as display:
        task = display.add_task("", total=total)
        yield lambda done: display.update(task, completed=done)
