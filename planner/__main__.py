"""The entry point of `pulseplan` and of `python -m pulseplan`."""

import signal
import sys
from types import FrameType


def run() -> None:
    """Run the command line. Ctrl-C and SIGTERM end the process quietly, except while a command has something to save.

    The signals end it directly, because a KeyboardInterrupt inside an import can turn into another error, or be printed
    and ignored.
    """
    arguments = sys.argv[1:]
    if arguments[:1] == ["agent"] or arguments[:2] == ["calibrate", "sweep"]:  # these need none of the libraries
        from pulseplan.onsite.main import main as on_site

        sys.exit(on_site(arguments[1:] if arguments[0] == "calibrate" else arguments))
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _as_ctrl_c)
    from pulseplan.cli.failures import reporting_failures

    with reporting_failures():
        from pulseplan.cli.main import main

    main()


def _as_ctrl_c(number: int, frame: FrameType | None) -> None:
    """Hand the signal to whatever handles Ctrl-C at this moment. If nothing does, it ends the process as usual."""
    handler = signal.getsignal(signal.SIGINT)
    if callable(handler):
        handler(number, frame)
    else:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


if __name__ == "__main__":
    run()
