"""The agent and the sweep find the job's own GPUs, and make sure that a lock holds. nvidia-smi is a stand-in."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from stand_ins import ClockLog, program

# It shows four GPUs, which run at the clock in the file `sm`.
NVIDIA_SMI = f"""#!{sys.executable}
import pathlib, sys
options = dict(word.partition("=")[::2] for word in sys.argv[1:])
for gpu in options.get("--id", "0,1,2,3").split(","):
    figures = {{"uuid": "GPU-u" + gpu[-1], "clocks.sm": pathlib.Path("sm").read_text()}}
    print(figures.get(options["--query-gpu"], 50))
"""


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program(tmp_path / "bin/nvidia-smi", NVIDIA_SMI)
    Path("sm").write_text("705")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return ClockLog(tmp_path)


def pulseplan(*arguments, **variables):
    command = [sys.executable, "-m", "pulseplan", *arguments, "--", "touch", "ran"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def agent(timetable, **variables):
    pulses = [{"end": time.time() + 900, "clock_mhz": 700}]
    Path("timetable.json").write_text(json.dumps({"format": 1, "pulses": pulses} | timetable))
    return pulseplan("agent", "timetable.json", **variables)


def assert_refused(outcome, cause):
    assert (outcome.returncode, cause in outcome.stderr, Path("ran").exists()) == (2, True, False), outcome.stderr


def test_commands_get_uuids_which_mean_the_same_outside_the_jobs_cgroup(log):
    assert agent(log.commands | {"gpus_per_node": 2}, CUDA_VISIBLE_DEVICES="2,3").returncode == 0
    assert {switch.gpus for switch in log.switches()} == {"GPU-u2,GPU-u3"}


@pytest.mark.parametrize("visible", ["0", "0,1,2"])
def test_no_clock_is_set_on_another_number_of_gpus_than_planned(log, visible):
    assert_refused(agent(log.commands | {"gpus_per_node": 2}, CUDA_VISIBLE_DEVICES=visible), "the plan has 2 GPU(s)")
    assert not log.switches()


def test_a_lock_that_does_not_hold_is_found_before_any_work(log):
    Path("sm").write_text("1410")
    assert_refused(agent(log.commands, CUDA_VISIBLE_DEVICES="0"), "runs at 1410 MHz, although it was locked at 700")
    flags = [f"--{name.replace('_', '-')}={command}" for name, command in log.commands.items()]
    outcome = pulseplan("calibrate", "sweep", "--clocks=700", "--out=sweep.csv", "--gpus=0", *flags)
    assert_refused(outcome, "runs at 1410 MHz")
    assert log.clocks() == ["700", "reset"] * 2


def test_a_command_that_only_says_it_cannot_lock_has_failed(log):
    says = "echo Setting locked GPU clocks is not supported for GPU {gpus} at {clock_mhz}"
    assert_refused(agent(log.commands | {"set_clock": says}, CUDA_VISIBLE_DEVICES="0"), "is not supported")


def test_on_pbs_the_gpus_are_known_without_the_variable_only_if_the_job_has_them_all(log):
    assert_refused(agent(log.commands | {"gpus_per_node": 2}, PBS_JOBID="7.pbs"), "PBS has not said which")
    assert agent(log.commands | {"gpus_per_node": 4}, PBS_JOBID="7.pbs").returncode == 0
    assert {switch.gpus for switch in log.switches()} == {"GPU-u0,GPU-u1,GPU-u2,GPU-u3"}
