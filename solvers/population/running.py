"""Running the generations of `ga` or `aco`, and decoding the best packing as the search goes.

The best packing is the *leader*, and its *genes* are its segments' modes and windows. *Decoding* gives it real nodes
and pulses, which shows its true score and the windows in which a job would overheat. Such windows cost more from then
on.

`stop()` is true once the time is up or after Ctrl-C, and `stop(count)` also once `count` iterations use up the budget
`stop.iterations`, which is None if there is none. A `State` is what a checkpoint saves of a search.
"""

import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.solvers.kernels.core.records import NONE, Array
from pulseplan.solvers.population.config import PopulationConfig
from pulseplan.solvers.population.decoding import Decoded, decode
from pulseplan.solvers.population.devices import finding
from pulseplan.solvers.population.devices.cpu import Cpu
from pulseplan.solvers.population.model import WindowModel
from pulseplan.solvers.population.params import DECODING
from pulseplan.solvers.population.search import Search
from pulseplan.solvers.problem.instance import Score, Solution
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop
from pulseplan.solvers.search.reporting import report_solution
from pulseplan.solvers.search.state import State
from pulseplan.solvers.search.statistics import SearchStatistics

# Whether a search may end, given its best score and how many generations have passed before and since its last gain.
IsDone = Callable[[Score, int, int], bool]


def generations_around_gain(first: int, improved_at: int, generation: int) -> tuple[int, int]:
    """Return the two counts that `IsDone` takes, for a run that began at generation `first`.

    A gain from before a resumed run counts as one at its start.
    """
    gained_at = max(improved_at, first)
    return gained_at - first, generation - gained_at


class Found(NamedTuple):
    """What a run of a population search leaves: its best schedule, if it decoded one, and its state."""

    solution: Solution | None
    state: State


@dataclass(frozen=True, eq=False)
class Evolution:
    """One run of a population search on this machine. It adds what it does to `statistics`."""

    config: PopulationConfig
    model: WindowModel
    threads: int
    stop: Stop
    progress: ProgressCallback
    is_done: IsDone
    statistics: SearchStatistics

    def run(self, state: State) -> Found:
        """Search from a state that fits the model, on the device that the options ask for.

        The device `auto` is a GPU where one pays, and the CPU's cores otherwise or if the GPU fails.
        """
        device = self.config.options.device
        reason = None
        if device == "gpu":
            return self._run_on_gpu(state)
        if device == "auto" and finding.why_no_gpu() is None:
            reason = finding.why_gpu_would_not_pay(len(self.model.arrays.segments), self.stop)
            if reason is None:
                try:
                    return self._run_on_gpu(state)
                except (ImportError, InputError, MemoryError, OSError, RuntimeError) as error:
                    reason = f"it failed: {error}"
                    warnings.warn(f"the GPU failed, so only the CPU is used: {error}", PulseplanWarning, stacklevel=2)
        cpu = Cpu(self.model.arrays, self.threads)
        return self._evolve(self.config.search_on(cpu, self.model, state, self.stop), DECODING.rest_per_decode, reason)

    def _run_on_gpu(self, state: State) -> Found:
        gpu = finding.open_gpu(self.model.arrays, self.stop)
        if gpu is None:
            return Found(None, state)
        return self._evolve(self.config.search_on(gpu, self.model, state, self.stop), rest_per_decode=0.0)

    def _evolve(self, search: Search, rest_per_decode: float, why_not_gpu: str | None = None) -> Found:
        """Run generations until the search must end, keeping time for a last decode.

        Against a time limit, decodes run in the background, with pauses of `rest_per_decode` times the last one's
        duration. Under a budget of iterations they come at fixed generations, so that runs are repeatable.
        """
        stop = self.stop
        first = search.generation
        with ThreadPoolExecutor(1) as thread:
            decoder = _LeaderDecoder(search, thread, stop, rest_per_decode)

            def is_out_of_time() -> bool:
                # `DECODING.reserve` is the time to keep for the last decode, as a multiple of the latest one's.
                return stop() or stop.remaining_s < DECODING.reserve * decoder.last_s

            while not stop(search.generation - first) and not is_out_of_time():
                if stop.iterations is None:
                    decoder.decode_in_background()
                search.advance(is_out_of_time)
                if stop.iterations is not None and search.generation % DECODING.every == 0:
                    decoder.decode_now()
                decoder.collect()
                self._report(search, decoder.best)
                before_gain, since_gain = generations_around_gain(first, search.improved_at, search.generation)
                if decoder.best and self.is_done(decoder.best.score, before_gain, since_gain):
                    break
            decoder.finish()
        if not stop.interrupted:
            self._report(search, decoder.best)
        generations = search.generation - first
        self.statistics.add(
            SearchStatistics(search.device.name, why_not_gpu, search.size, generations, search.insertions)
        )
        return Found(decoder.best, search.state())

    def _report(self, search: Search, best: Solution | None) -> None:
        report_solution(self.progress, search.stage, search.generation, self.model.instance, best, search.state)


class _LeaderDecoder:
    """Decodes a search's best packing from time to time, keeps the best schedule, and penalises windows that fail.

    Attributes:
        best: The best schedule so far.
        last_s: How long the latest decode took.
    """

    def __init__(self, search: Search, thread: ThreadPoolExecutor, stop: Stop, rest_per_decode: float) -> None:
        self._search = search
        self._thread = thread
        self._stop = stop
        self._rest_per_decode = rest_per_decode
        self._running: Future[Decoded | None] | None = None
        self._genes: Array | None = None  # the packing of the latest decode
        self._ended_s = 0.0
        self._interrupted_s = np.inf  # when Ctrl-C was first seen
        self.best: Solution | None = None
        self.last_s = 0.0

    def decode_in_background(self) -> None:
        """Start decoding the leader, if it is new and no decode is running.

        The pause after the previous decode must be over, unless that packing missed far more segments than the leader.
        """
        has_rested = time.monotonic() >= self._ended_s + self._rest_per_decode * self.last_s
        missed = 0 if self._genes is None else _missing(self._genes)
        misses_far_less = DECODING.fewer_missing_factor * _missing(self._search.leader) < missed
        if self._running is None and (has_rested or misses_far_less) and self._is_new():
            self._genes = self._search.leader
            self._running = self._thread.submit(self._decode, self._genes)

    def collect(self) -> None:
        """Take the result of a decode that has ended in the background."""
        if self._running and self._running.done():
            self._take(self._running.result(), penalises=True)
            self._running = None

    def decode_now(self) -> None:
        """Decode the leader in this thread, so that the search goes on alike in every run."""
        self._genes = self._search.leader
        self._take(self._decode(self._genes), penalises=True)

    def finish(self) -> None:
        """Decode the last leader too. No window is penalised, so the search resumes as if never stopped."""
        last = self._decode(self._search.leader) if self._is_new() else None
        for decoded in (self._running.result() if self._running else None, last):
            self._take(decoded, penalises=False)

    def _is_new(self) -> bool:
        """Return whether the leader differs from the packing that was decoded last."""
        return self._genes is None or not np.array_equal(self._genes, self._search.leader)

    def _decode(self, genes: Array) -> Decoded | None:
        began_s = time.monotonic()
        decoded = decode(self._search.model, genes, self._must_give_up)
        self._ended_s = time.monotonic()
        self.last_s = self._ended_s - began_s
        return decoded

    def _must_give_up(self) -> bool:
        """Return whether the short grace that a decode gets after the time limit or Ctrl-C is over."""
        if self._stop.interrupted:
            self._interrupted_s = min(self._interrupted_s, time.monotonic())
        overrun_s = max(-self._stop.remaining_s, time.monotonic() - self._interrupted_s)
        return overrun_s > (DECODING.most_overrun_s if self.best else DECODING.first_overrun_s)

    def _take(self, decoded: Decoded | None, penalises: bool) -> None:
        """Keep a decoded schedule if it is the best and, if `penalises`, make the windows that failed cost more."""
        if decoded and (self.best is None or decoded.solution.score < self.best.score):
            self.best = decoded.solution
        if decoded and penalises and self._genes is not None:
            self._search.penalise(self._genes, decoded.failed)


def _missing(genes: Array) -> int:
    return int((genes["mode"] == NONE).sum())
