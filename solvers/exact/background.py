"""Running an exact search in another process, which can be stopped on time even when its solver will not stop."""

import atexit
import pickle
import queue
import subprocess
import threading
import time
import warnings
from contextlib import suppress
from typing import Self

from pulseplan.models.errors import PulseplanWarning
from pulseplan.solvers.exact.protocol import Improvement, SolveRequest
from pulseplan.solvers.runtime.processes import start_module

# An `Improvement` is a better schedule, a higher lower bound, or both.
Message = Improvement | str | None  # text is the reason for a failure, and None the end of a search


class _Worker:
    """A worker process, with a thread that moves its messages into `inbox`."""

    def __init__(self) -> None:
        self.process = start_module("pulseplan.solvers.exact.worker", pipes=subprocess.PIPE)
        self.inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, payload: bytes) -> None:
        assert self.process.stdin
        with suppress(OSError, ValueError):  # if it has died, the listener says so
            self.process.stdin.write(payload)
            self.process.stdin.flush()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()

    def _listen(self) -> None:
        assert self.process.stdin
        assert self.process.stdout
        with suppress(EOFError, pickle.UnpicklingError, OSError), self.process.stdout, self.process.stdin:
            while True:
                self.inbox.put(pickle.load(self.process.stdout))
        self.inbox.put(f"its process ended with status {self.process.wait()}")


_idle_workers: list[_Worker] = []  # kept for the next search, since importing a solver takes about a second


@atexit.register
def end_idle_workers() -> None:
    """End the workers that were kept for the next search. Their CPU time then counts as that of ended children."""
    while _idle_workers:
        _idle_workers.pop().end()


class Background:
    """A handle on a search that runs in a worker process, for use as a context manager.

    The search is named as `module:function`, so that this process need not import its solver. On exit the worker is
    kept for the next search if this one ended normally, and is killed otherwise.
    """

    def __init__(self, search: str, request: SolveRequest) -> None:
        try:
            self._worker = _idle_workers.pop()
        except IndexError:
            self._worker = _Worker()
        if self._worker.process.poll() is not None:  # it was ended while idle
            self._worker = _Worker()
        self.running = True
        self._can_reuse_worker = False
        # The time of sending lets the worker take its own start-up off the limit. A thread sends the request, since the
        # write can block until the worker reads.
        payload = pickle.dumps((search, request, time.time()))
        threading.Thread(target=self._worker.send, args=[payload], daemon=True).start()

    def improvements(self, wait_s: float = 0.0) -> list[Improvement]:
        """Return the improvements reported since the last call, waiting up to `wait_s` for the first message.

        `running` becomes False when the search has ended. A failed search gives a warning.
        """
        found: list[Improvement] = []
        with suppress(queue.Empty):
            while self.running:
                message = self._worker.inbox.get(timeout=0 if found else wait_s)
                if isinstance(message, Improvement):
                    found.append(message)
                    continue
                self.running = False
                self._can_reuse_worker = message is None
                if message is not None:
                    warnings.warn(f"the exact search failed: {message}", PulseplanWarning, stacklevel=2)
        return found

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._can_reuse_worker and not _idle_workers:  # one idle worker is enough
            _idle_workers.append(self._worker)
        else:
            self._worker.end()
