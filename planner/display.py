"""A progress bar for a terminal or a notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

if TYPE_CHECKING:
    from pulseplan.solvers.interface import ProgressCallback


class Bar(NamedTuple):
    advance: Callable[..., None]  # by one, or by so many
    describe: "ProgressCallback"


@contextmanager
def progress_bar(total: int, is_wanted: bool = True) -> Iterator[Bar]:
    """It shows only where someone is watching."""
    console = Console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    is_shown = is_wanted and total > 0 and (console.is_jupyter or sys.stderr.isatty())
    # A thread that redraws the bar would take time from what is being timed.
    with Progress(*columns, console=console, transient=True, auto_refresh=False, disable=not is_shown) as display:
        task = display.add_task("", total=total)
        yield Bar(
            lambda count=1: display.update(task, advance=count, refresh=True),
            lambda progress: display.update(task, description=progress.stage, refresh=True),
        )
