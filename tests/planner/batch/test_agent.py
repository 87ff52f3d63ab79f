"""The agent and the sweep as processes, with stand-ins for the clock command, NVML and nvidia-smi."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from stand_ins import ClockLog, program, wait_until

PULSEPLAN = [sys.executable, "-m", "pulseplan"]
GPUS = {"CUDA_VISIBLE_DEVICES": "2,3"}
NVML = """
import os
class NVMLError(Exception): pass
def note(*words):
    with open(os.environ["CALLS"], "a") as file: print(*words, file=file)
def nvmlInit(): pass
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceSetGpuLockedClocks(gpu, low, high): note("lock", gpu, low, high)
def nvmlDeviceResetGpuLockedClocks(gpu): note("reset", gpu)
"""


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ClockLog(tmp_path)


def write_timetable(commands, *pulses):
    """Each pulse is its end, in seconds from now, and its clock."""
    rows = [{"end": time.time() + end_s, "clock_mhz": clock_mhz} for end_s, clock_mhz in pulses]
    Path("draft").write_text(json.dumps({"format": 1, "pulses": rows} | commands))
    Path("draft").replace("timetable.json")


def start(*payload, environment=GPUS):
    command = [*PULSEPLAN, "agent", "timetable.json", "--", *payload]
    heed_hangups = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # even if the tests run under nohup
    return subprocess.Popen(
        command, env=os.environ | environment, stderr=subprocess.PIPE, text=True, preexec_fn=heed_hangups
    )


@pytest.mark.parametrize(
    ("pulses", "clock"),
    [
        ([(900, 700), (1800, 1400)], "700"),
        ([(-900, 1400), (900, 900), (1800, 700)], "900"),  # a late start joins the timetable
        ([(-900, 1100), (-100, 700)], "1100"),  # past the last pulse, the highest clock holds
    ],
)
def test_the_clock_is_set_for_the_own_gpus_and_restored_and_the_status_passed_on(log, pulses, clock):
    write_timetable(log.commands, *pulses)
    with start("sh", "-c", "grep -q 2,3 clocks.log && exit 7") as agent:
        assert agent.wait() == 7
    assert [(each.gpus, each.clock) for each in log.switches()] == [("2,3", clock), ("2,3", "reset")]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_new_timetable_is_followed_and_a_signal_restores_the_clocks(log, tmp_path, number):
    write_timetable(log.commands, (900, 700))
    with start("sleep", "100") as agent:
        wait_until(lambda: log.clocks() == ["700"])
        write_timetable(log.commands, (900, 1400))
        wait_until(lambda: log.clocks() == ["700", "1400"])
        agent.send_signal(number)
        assert agent.wait() == 128 + number
    assert log.clocks() == ["700", "1400", "reset"]


def test_the_command_does_not_run_if_its_clock_cannot_be_set_or_its_gpus_are_unknown(log, tmp_path):
    write_timetable(log.commands | {"set_clock": "false {gpus} {clock_mhz}"}, (900, 700))
    for environment, cause in ((GPUS, "false ended with status 1"), ({"CUDA_VISIBLE_DEVICES": ""}, "none is touched")):
        with start("touch", "ran", environment=environment) as agent:
            assert cause in agent.communicate()[1]
        assert agent.returncode == 2
    assert not (tmp_path / "ran").exists()
    assert log.clocks() == ["reset"]


def test_without_commands_it_uses_nvml_and_it_imports_no_library(log, tmp_path):
    write_timetable({}, (900, 700))
    (tmp_path / "pynvml.py").write_text(NVML)
    with start("true", environment=GPUS | {"CALLS": "calls", "PYTHONPROFILEIMPORTTIME": "1"}) as agent:
        imported = {line.rpartition("|")[2].strip() for line in agent.communicate()[1].splitlines()}
    assert (tmp_path / "calls").read_text().splitlines() == ["lock 2 700 700", "lock 3 700 700", "reset 2", "reset 3"]
    assert "pynvml" in imported
    assert imported.isdisjoint({"numpy", "pandas", "numba", "typer", "pulseplan.solvers"})


def test_a_sweep_times_a_command_at_each_clock_and_calibrates(log, tmp_path, run):
    last_clock = "$(tail -1 clocks.log | cut -d' ' -f5)"
    program(tmp_path / "bin/nvidia-smi", f"#!/bin/bash\necho $(({last_clock} / 10))\n")
    flags = [f"--{name.replace('_', '-')}={command}" for name, command in log.commands.items()]
    command = [*PULSEPLAN, "calibrate", "sweep", "--clocks=700,1400", "--repeats=2", "--out=sweep.csv", *flags]
    environment = os.environ | GPUS | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    subprocess.run([*command, "--", "bash", "-c", f"[ {last_clock} = 1400 ] || sleep 1"], env=environment, check=True)
    assert log.clocks() == ["1400", "700", "700", "1400", "reset"]
    curve = json.loads(run("calibrate", "app", "sweep.csv", "--json").out)
    assert (curve["clocks_mhz"], curve["gpu_w"]) == ([700, 1400], [70, 140])
    assert curve["speed"][0] < curve["speed"][1] == 1
