"""The node agent: it runs a job's command while the job's GPUs follow their timetable."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from .clocks import Clocks, node_name, own_gpus
from .system import RefusedError, tell, write_text
from .timetable import Timetable, read_timetable

_POLL_S, _RELOAD_S, _RETRY_S = 0.25, 1.0, 5.0
_GATHERING_S = 120.0  # for the other nodes to set their first clock, and to restore it
_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_STOP = "stop"
_NOT_RUN = 127  # as a shell has it


class Setting(NamedTuple):
    timetable: Path
    set_clock: str | None  # None leaves it to the timetable
    reset_clock: str | None
    gpus: str | None


class _Signals:
    """Notes a request to end, and passes every signal on to the job's command."""

    def __init__(self) -> None:
        self.ending = 0
        self.payload: subprocess.Popen[bytes] | None = None
        for number in (*_ENDING, signal.SIGUSR1, signal.SIGUSR2):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._receive)

    def _receive(self, number: int, _: object) -> None:
        self.ending = self.ending or (number if number in _ENDING else 0)
        if self.payload:
            self.payload.send_signal(number)


class _VariantFile:
    """It holds the name of the memory strategy that the job should use now."""

    def __init__(self, path: Path, timetable: Timetable) -> None:
        self._path, self._timetable, self._written = path, timetable, ""
        self.variables = {"PULSEPLAN_VARIANT_FILE": str(path)} if timetable.variants else {}
        self.update()

    def update(self) -> None:
        if self.variables and (variant := self._timetable.variant_at(time.time())) != self._written:
            self._written = variant
            try:
                write_text(self._path, f"{variant}\n")
            except OSError as error:
                tell(f"pulseplan agent: the variant {variant} was not set: {error}")


def lead(setting: Setting, command: list[str]) -> int:
    """Returns the command's exit status. It starts only once every node has its first clock."""
    signals, timetable = _Signals(), read_timetable(setting.timetable)
    if not timetable.has_gpus:
        clocks: AbstractContextManager[Callable[[], None]] = nullcontext(lambda: time.sleep(_POLL_S))
    else:
        clocks = _on_all_nodes(setting, timetable.nodes, signals) if timetable.nodes > 1 else _on_this_node(setting)
    with clocks as pause:
        variant = _VariantFile(setting.timetable.absolute().with_suffix(".variant"), timetable)
        if signals.ending:
            return 128 + signals.ending
        try:
            signals.payload = payload = subprocess.Popen(command, env={**os.environ, **variant.variables})
        except OSError as error:
            tell(f"error: {command[0]} could not be run: {error.strerror}")
            return _NOT_RUN
        # On a request to end the clocks are restored at once, since a kill may come before the command has ended.
        while payload.poll() is None and not signals.ending:
            pause()
            variant.update()
    status = payload.wait()
    return status if status >= 0 else 128 - status


def assist(setting: Setting, meeting: Path) -> int:
    """Follow the timetable on one node of several, until the leader says stop."""
    signals = _Signals()
    with _on_this_node(setting) as pause:
        (meeting / f"ready-{node_name()}").touch()
        while not signals.ending and _STOP not in _names_in(meeting):
            pause()
    return 0


@contextmanager
def _on_this_node(setting: Setting) -> Iterator[Callable[[], None]]:
    """Gives a function that waits a moment and then brings the clock up to date."""
    timetable, read_s, retry_s = read_timetable(setting.timetable), time.monotonic(), 0.0
    own = (setting.set_clock, setting.reset_clock)
    clocks = Clocks(own_gpus(setting.gpus), *(own if any(own) else (timetable.set_clock, timetable.reset_clock)))
    current_mhz: float | None = None

    def log(text: str) -> None:
        stamp = time.strftime("%FT%TZ", time.gmtime())
        tell(f"pulseplan agent: {stamp} {node_name()} GPUs {','.join(clocks.gpus)}: {text}")

    def switch() -> None:
        nonlocal current_mhz
        if (clock_mhz := timetable.at(time.time())[0]) != current_mhz:
            current_mhz = None  # unknown, if only some GPUs take it
            clocks.set(clock_mhz)
            current_mhz = clock_mhz
            log(f"{clock_mhz:g} MHz")

    def pause() -> None:
        nonlocal timetable, read_s, retry_s
        time.sleep(max(min(timetable.at(time.time())[1] - time.time(), _POLL_S), 0))
        if time.monotonic() - read_s >= _RELOAD_S:
            read_s = time.monotonic()
            try:
                timetable = read_timetable(setting.timetable)
            except RefusedError as error:
                log(f"keeping the last timetable: {error}")
                read_s += _RETRY_S
        if time.monotonic() >= retry_s:
            try:
                switch()
            except RefusedError as error:
                log(f"the clock was not set, and will be tried again: {error}")
                retry_s = time.monotonic() + _RETRY_S

    try:
        switch()
        yield pause
    finally:
        try:
            clocks.reset()
            log("restored")
        except RefusedError as error:
            log(f"NOT restored: {error}")


@contextmanager
def _on_all_nodes(setting: Setting, nodes: int, signals: _Signals) -> Iterator[Callable[[], None]]:
    """The followers are stopped by a file: killing srun would kill them before they restore the clocks."""
    if "SLURM_JOB_ID" in os.environ:
        launcher = ["srun", "--overlap", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--mpi=none"]
        launcher += ["--job-name=pulseplan-agent", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL"]
    elif "PBS_JOBID" in os.environ:
        launcher = ["pbsdsh", "--"]
    else:
        raise RefusedError(
            f"{setting.timetable} is for {nodes} nodes, which can be reached only from inside a batch job"
        )
    meeting = Path(tempfile.mkdtemp(prefix=".agents-", dir=setting.timetable.absolute().parent))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in list(setting._asdict().items())[1:] if value]
    follower = [sys.executable, str(Path(__file__).parent), "follow", str(setting.timetable.absolute()), str(meeting)]
    followers = subprocess.Popen([*launcher, *follower, *flags], stdin=subprocess.DEVNULL)
    try:
        give_up_s = time.monotonic() + _GATHERING_S
        while len(_names_in(meeting)) < nodes and not signals.ending:
            if followers.poll() is not None or time.monotonic() > give_up_s:
                raise RefusedError(f"only {len(_names_in(meeting))} of {nodes} nodes could set their first clock")
            time.sleep(_POLL_S / 5)
        yield lambda: time.sleep(_POLL_S)
    finally:
        (meeting / _STOP).touch()
        try:
            if followers.wait(_GATHERING_S) and not signals.ending:
                tell("pulseplan agent: it ended badly on some node, whose clocks may NOT be restored")
            shutil.rmtree(meeting, ignore_errors=True)
        except subprocess.TimeoutExpired:
            tell("pulseplan agent: some node does not answer, and its clocks may NOT be restored")


def _names_in(meeting: Path) -> list[str]:
    """A listing, since a network file system may remember for a minute that a name was absent."""
    try:
        return [path.name for path in meeting.iterdir()]
    except FileNotFoundError:
        return [_STOP]
