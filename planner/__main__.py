"""The entry point of `pulseplan` and of `python -m pulseplan`."""

import signal
import sys


def run() -> None:
    """Ctrl-C ends the process quietly, except while `plan` has something to save.

    A KeyboardInterrupt would not do: inside an import it can turn into another error, or be printed and ignored.
    """
    arguments = sys.argv[1:]
    if arguments[:1] == ["agent"] or arguments[:2] == ["calibrate", "sweep"]:  # these need none of the libraries
        from pulseplan.onsite.main import main as on_site

        sys.exit(on_site(arguments[arguments[0] == "calibrate" :]))
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from pulseplan.cli.main import main

    main()


if __name__ == "__main__":
    run()
