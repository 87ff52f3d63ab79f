"""A second process that renders the report.

Importing matplotlib takes as long as a small plan, so the worker does that while the solver runs.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pulseplan.solvers.runtime.processes import start_module

ReportWorker = Callable[[tuple[Any, ...]], str | None]  # from the arguments of `render_report` to the page, if it can


@contextmanager
def report_worker() -> Iterator[ReportWorker]:
    """Start the worker, and yield a function that renders one page in it. The function returns None if it fails."""
    with start_module(__name__, pipes=subprocess.PIPE) as process:

        def render(contents: tuple[Any, ...]) -> str | None:
            page, _ = process.communicate(pickle.dumps(contents))
            return None if process.returncode else page.decode()

        try:
            yield render
        finally:
            process.kill()


if __name__ == "__main__":
    gc.disable()
    from pulseplan.reports.page.rendering import render_report, warm_up

    warm_up()
    with suppress(EOFError):  # the planner ended without asking for a page
        sys.stdout.buffer.write(render_report(*pickle.load(sys.stdin.buffer)).encode())
        sys.stdout.flush()
    os._exit(0)  # without freeing every object first
