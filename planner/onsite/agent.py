"""The node agent: it runs a job's command while the job's GPUs follow their timetable or a controller."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .clocks import node_name
from .feedback import steering
from .station import POLL_S, Setting, Steer, Watchkeeper, log, on_this_node
from .system import RefusedError, tell, write_text
from .timetable import Order, Timetable, read_timetable

_GATHERING_S = 120.0  # for the other nodes to set their first clock, and to restore it
_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_STOP, _READY = "stop", "ready-"
_NOT_RUN = 127  # as a shell has it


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
        self._path, self._written = path, ""
        self.variables = {"PULSEPLAN_VARIANT_FILE": str(path)} if timetable.variants else {}
        self.update(timetable.order())

    def update(self, order: Order) -> None:
        if self.variables and order.variant != self._written:
            self._written = order.variant
            try:
                write_text(self._path, f"{order.variant}\n")
            except OSError as error:
                tell(f"pulseplan agent: the variant {order.variant} was not set: {error}")


def lead(setting: Setting, command: list[str]) -> int:
    """Returns the command's exit status. It starts only once every node has its first clock, and the cap has room."""
    signals, timetable, path = _Signals(), read_timetable(setting.timetable), setting.timetable.absolute()
    pilot = steering.new_pilot(path, timetable, log) if timetable.control and timetable.has_gpus else None
    with ExitStack() as stack:
        if pilot:
            stack.callback(pilot.leave)
        if timetable.has_gpus and timetable.nodes == 1:
            steer = steering.on_board(pilot, setting.gpus, timetable, log) if pilot else Timetable.order
            pause = stack.enter_context(on_this_node(setting, steer))
        else:
            meeting = (
                stack.enter_context(_on_all_nodes(setting, timetable.nodes, signals)) if timetable.has_gpus else None
            )
            pause = _from_here(path, steering.to_followers(pilot, meeting) if pilot and meeting else Timetable.order)
        variant = _VariantFile(path.with_suffix(".variant"), timetable)
        while pilot and not signals.ending:
            variant.update(pause())
            if pilot.may_start:
                break
        if signals.ending:
            return 128 + signals.ending
        variables = {**os.environ, **variant.variables, "PULSEPLAN_PROGRESS_FILE": str(path.with_suffix(".progress"))}
        try:
            signals.payload = payload = subprocess.Popen(command, env=variables)
        except OSError as error:
            tell(f"error: {command[0]} could not be run: {error.strerror}")
            return _NOT_RUN
        # On a request to end the clocks are restored at once, since a kill may come before the command has ended.
        while payload.poll() is None and not signals.ending:
            variant.update(pause())
    status = payload.wait()
    return status if status >= 0 else 128 - status


def _from_here(path: Path, steer: Steer) -> Callable[[], Order]:
    """For a leader that sets no clock itself."""
    keeper = Watchkeeper(path)
    return lambda: steer(keeper.wait())


def assist(setting: Setting, meeting: Path) -> int:
    """Serve one node of several, until the leader says stop."""
    signals, timetable = _Signals(), read_timetable(setting.timetable)
    steer = steering.from_afar(meeting, setting.gpus, timetable, log) if timetable.control else Timetable.order
    with on_this_node(setting, steer) as pause:
        (meeting / f"{_READY}{node_name()}").touch()
        while not signals.ending and _STOP not in _names_in(meeting):
            pause()
    return 0


@contextmanager
def _on_all_nodes(setting: Setting, nodes: int, signals: _Signals) -> Iterator[Path]:
    """Gives the followers' meeting place. A file stops them: killing srun would leave their clocks unrestored."""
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
        while (ready := sum(name.startswith(_READY) for name in _names_in(meeting))) < nodes and not signals.ending:
            if followers.poll() is not None or time.monotonic() > give_up_s:
                raise RefusedError(f"only {ready} of {nodes} nodes could set their first clock")
            time.sleep(POLL_S / 5)
        yield meeting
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
