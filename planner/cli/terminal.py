"""Text for the terminal: messages and the progress line."""

import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from pulseplan.models.errors import InputError

if TYPE_CHECKING:
    from pulseplan.solvers.interface import Progress, ProgressCallback

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: str, *, err: bool = False) -> None:
    """Print text that may quote the user's. Control characters are shown, so they cannot drive the terminal."""
    stream = sys.stderr if err else sys.stdout
    if stream is None and not err:
        raise InputError("standard output is closed; to discard it, send it to /dev/null")
    try:
        print(_CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text), file=stream, flush=True)
    except OSError as error:
        discard(stream)
        if not err:  # a message that cannot be shown is no reason to give up the work
            raise InputError(f"standard output cannot be written ({error.strerror})") from None


def discard(stream: TextIO) -> None:
    """Drop what a broken stream still holds, or Python would try it again on the way out and complain."""
    with suppress(OSError), Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def interruptible(advice: str) -> Iterator[None]:
    """Ctrl-C unwinds the work, gives the advice, and exits as a shell expects."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        say(f"Interrupted. {advice}".strip(), err=True)
        sys.exit(128 + signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def progress_line() -> Iterator["ProgressCallback"]:
    """A callback that keeps a status line on a terminal. Anywhere, it says once that compilation is under way."""
    from rich.console import Console
    from rich.progress import Progress as Display
    from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

    from pulseplan.cli.summaries import figure
    from pulseplan.solvers.runtime.first_run import COMPILING

    columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Display(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as display:
        task, stages = display.add_task("preparing"), set()

        def show(progress: "Progress") -> None:
            if progress.stage == COMPILING and COMPILING not in stages:
                say("First run: compiling the solvers. It takes about half a minute, once.", err=True)
            stages.add(progress.stage)
            text = progress.stage
            if progress.value is not None:
                text += f": best {figure(progress.value)} with {progress.late_jobs} late (Ctrl-C keeps it)"
            display.update(task, description=text)

        yield show
