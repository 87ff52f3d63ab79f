"""A progress bar for a terminal or a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

from pulseplan.reports.wording import amount

if TYPE_CHECKING:
    from pulseplan.solvers.runtime.interface import Progress, ProgressCallback

_REDRAW_S = 0.2
Draw = Callable[[float, str], None]


class Bar(NamedTuple):
    """The two functions that update a progress bar."""

    advance: Callable[..., None]  # by one step, or by the given number
    describe: "ProgressCallback"  # shows the solver's stage and its best value


def notebook_shell() -> Any:
    """Return the IPython shell if this process is a notebook's kernel, and otherwise None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


@contextmanager
def progress_bar(total: int | None, is_wanted: bool = True) -> Iterator[Bar]:
    """Show a bar of `total` steps while the context lasts. None means that the number is not known.

    The bar appears only in a terminal or a notebook. No thread redraws it, since that would slow what is being timed.
    """
    if not is_wanted or total == 0 or not (notebook_shell() or sys.stderr.isatty()):
        yield Bar(lambda count=1: None, lambda progress: None)
        return
    done, stage, drawn_s = 0, "", 0.0
    with _in_notebook(total) if notebook_shell() else _in_terminal(total) as draw:

        def advance(count: int = 1) -> None:
            nonlocal done
            done += count
            draw(done, stage)

        def describe(progress: "Progress") -> None:
            nonlocal stage, drawn_s
            if progress.stage != stage or time.monotonic() > drawn_s + _REDRAW_S:
                stage, drawn_s = progress.stage, time.monotonic()
                best = ""
                if progress.value is not None:
                    best = f": best {amount(progress.value)} with {progress.late_jobs} late"
                draw(done, stage + best)

        yield Bar(advance, describe)


@contextmanager
def _in_terminal(total: int | None) -> Iterator[Draw]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    from pulseplan.solvers.runtime.console import shared_console

    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=shared_console(), transient=True, auto_refresh=False) as display:
        task = display.add_task("", total=total)
        yield lambda done, text: display.update(task, completed=done, description=text, refresh=True)


@contextmanager
def _in_notebook(total: int | None) -> Iterator[Draw]:
    """Draw the bar as plain HTML, since rich's bar needs the widgets extension in a notebook."""
    handle = sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)

    def draw(done: float, text: str) -> None:
        share = f'value="{done}" max="{total}"' if total else ""
        handle.update({"text/html": f"<progress {share}></progress> {escape(text)}", "text/plain": text}, raw=True)

    try:
        yield draw
    finally:
        handle.update({"text/plain": ""}, raw=True)
