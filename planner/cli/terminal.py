"""Interaction with the terminal: messages, the progress line and Ctrl-C."""

import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TextIO

from pulseplan.models.errors import InputError

if TYPE_CHECKING:
    from pulseplan.solvers.runtime.interface import Progress, ProgressCallback

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: str, *, err: bool = False) -> None:
    """Print a message to standard output, or with `err` to standard error.

    The text may quote the user's input, so control characters are escaped and cannot drive the terminal.
    """
    stream = sys.stderr if err else sys.stdout
    if stream is None and not err:
        raise InputError("standard output is closed; to discard it, send it to /dev/null")
    try:
        # `ascii` writes a character as a quoted escape such as '\x1b', and the slice drops the quotes.
        print(_CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text), file=stream, flush=True)
    except OSError as error:
        discard(stream)
        if not err:  # a message that cannot be shown is no reason to give up the work
            raise InputError(f"standard output cannot be written ({error.strerror})") from None


def discard(stream: TextIO) -> None:
    """Redirect a broken stream to the null device, or Python would try to flush it again at exit and complain."""
    with suppress(OSError), Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def interruptible(advice: str | Callable[[], str]) -> Iterator[None]:
    """Make Ctrl-C or SIGTERM unwind the enclosed work, print `advice`, and exit with the status a shell expects.

    Advice that depends on how far the work got is given as a function.
    """
    is_unwinding = False

    def unwind(number: int, _: object) -> None:
        nonlocal is_unwinding
        # SIGTERM often comes twice, and the second must not cut short what the first has the command save.
        if number == signal.SIGINT or not is_unwinding:
            is_unwinding = True
            raise KeyboardInterrupt

    # Only SIGINT is set here. The program's entry point hands SIGTERM to whichever handler SIGINT has.
    previous = signal.signal(signal.SIGINT, unwind)
    try:
        yield
    except KeyboardInterrupt:
        exit_interrupted(advice if isinstance(advice, str) else advice())
    finally:
        signal.signal(signal.SIGINT, previous)


def exit_interrupted(advice: str) -> NoReturn:
    """Say that the command was interrupted, add `advice`, and exit with the status for SIGINT."""
    say(f"Interrupted. {advice}".strip(), err=True)
    sys.exit(128 + signal.SIGINT)


@contextmanager
def progress_line() -> Iterator["ProgressCallback"]:
    """Yield a progress callback that keeps a status line on the terminal while a command searches.

    While the line is up, a first Ctrl-C or SIGTERM only ends the search, so that its result is still written.
    """
    from rich.progress import Progress as Display
    from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

    from pulseplan.cli.summaries import figure
    from pulseplan.planning import ctrl_c_stops
    from pulseplan.solvers.runtime.clock import now_s
    from pulseplan.solvers.runtime.console import shared_console
    from pulseplan.solvers.runtime.interface import Stop

    columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    is_hidden = not sys.stderr.isatty()
    display = Display(*columns, console=shared_console(), transient=True, disable=is_hidden, get_time=now_s)
    # These contexts nest, so a Ctrl-C caught by this one also ends any search that begins inside it.
    with ctrl_c_stops(Stop()), display:
        task = display.add_task("preparing")

        def show(progress: "Progress") -> None:
            text = progress.stage
            if progress.value is not None:
                text += f": best {figure(progress.value)} with {progress.late_jobs} late (Ctrl-C keeps it)"
            display.update(task, description=text)

        yield show
