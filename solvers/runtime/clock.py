"""The clock on which time limits run. It stands still while a first run waits for compilation."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_pauses = 0  # the number under way; plans on several threads may wait for the same compilation
_paused_at_s = 0.0
_skipped_s = 0.0


def now_s() -> float:
    """Return the seconds from an arbitrary origin, as `time.monotonic` does, less the time spent in pauses."""
    with _lock:
        return (_paused_at_s if _pauses else time.monotonic()) - _skipped_s


@contextmanager
def paused() -> Iterator[None]:
    """Hold the clock, and so every time limit in this process, while the `with` block runs. Pauses may overlap."""
    global _pauses, _paused_at_s, _skipped_s
    with _lock:
        if not _pauses:
            _paused_at_s = time.monotonic()
        _pauses += 1
    try:
        yield
    finally:
        with _lock:
            _pauses -= 1
            if not _pauses:
                _skipped_s += time.monotonic() - _paused_at_s
