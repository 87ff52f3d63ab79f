"""The worker process of the exact searches, which the planner can kill when a solver will not stop.

It reads pickled requests from standard input, and writes to standard output each improvement, and then None or the text
of a failure.
"""

import os
import pickle
import queue
import sys
import threading
import time
import traceback
from dataclasses import replace
from pkgutil import resolve_name

from pulseplan.solvers.exact.protocol import Improvement, SolveRequest

_STDOUT, _STDERR = 1, 2  # file descriptors


def _serve() -> None:
    """Run one search after another. A request is its `module:function`, its input and the time of sending."""
    channel = os.fdopen(os.dup(_STDOUT), "wb")
    lock = threading.Lock()
    os.dup2(_STDERR, _STDOUT)  # solvers print from C, which must not reach the channel
    requests: queue.SimpleQueue[tuple[str, SolveRequest, float]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # the planner has gone, and a solver must not outlive it

    def send(message: Improvement | str | None) -> None:
        with lock:
            pickle.dump(message, channel)
            channel.flush()

    threading.Thread(target=listen, daemon=True).start()
    while True:
        name, request, sent_s = requests.get()
        try:
            search = resolve_name(name)
            spent_s = max(time.time() - sent_s, 0.0)  # on starting and importing
            search(replace(request, time_limit_s=max(request.time_limit_s - spent_s, 0.0)), send)
        except Exception as error:
            send("".join(traceback.format_exception_only(error)).strip())
        else:
            send(None)


if __name__ == "__main__":
    _serve()
