"""A second process for the report. Loading matplotlib takes as long as a small plan, so it does that meanwhile."""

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
    with start_module(__name__, pipes=subprocess.PIPE) as process:

        def render(shown: tuple[Any, ...]) -> str | None:
            page, _ = process.communicate(pickle.dumps(shown))
            return None if process.returncode else page.decode()

        try:
            yield render
        finally:
            process.kill()


if __name__ == "__main__":
    gc.disable()
    from pulseplan.reports.page.rendering import render_report, warm_up

    warm_up()
    with suppress(EOFError):
        sys.stdout.buffer.write(render_report(*pickle.load(sys.stdin.buffer)).encode())
        sys.stdout.flush()
    os._exit(0)  # without freeing every object first
