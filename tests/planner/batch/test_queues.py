"""Reading what batch systems print in states that a test cluster cannot be put in."""

import getpass
import os

import pytest

from pulseplan.onsite.queues import Pbs, Slurm

from stand_ins import program


@pytest.fixture
def prints(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return lambda name, text: program(tmp_path / name, f"#!/bin/sh\ncat <<'END'\n{text}\nEND\n")


def test_only_nodes_that_take_jobs_count_as_up(prints):
    up = ["idle", "idle~", "idle#", "mixed", "mixed-", "allocated+", "completing", "planned", "reserved"]
    down = [
        "inval",
        "reboot^",
        "reboot",
        "down*",
        "idle*",
        "drained",
        "draining@",
        "fail",
        "maint",
        "future",
        "unknown",
    ]
    prints("sinfo", "\n".join(f"{state}-node|{state}" for state in up + down))
    assert Slurm().nodes_down() == {f"{state}-node" for state in down}


@pytest.mark.parametrize("name", ["101.436215", "007.436215", "1.2e3456", '"a \\" b.1f"'])
def test_a_name_that_pbs_prints_as_a_number_stays_a_name(prints, name):
    job = f'"Job_Name":{name},"job_state":"Q","Job_Owner":"{getpass.getuser()}@login","Priority":0'
    prints("qstat", f'{{"timestamp":1,"Jobs":{{"4.pbs":{{{job}}}}}}}')
    assert Pbs().jobs() == {"4.pbs": (name.strip('"').replace("\\", ""), True)}


def test_through_a_shell_the_queue_is_that_of_the_account_there_and_unfiltered(prints, tmp_path):
    prints("id", "4711")
    row = 'case "$* $SQUEUE_PARTITION" in *--user=4711*" ") echo "7|PENDING|ours" ;; esac'
    program(tmp_path / "squeue", f"#!/bin/sh\n{row}\n")
    shell = "env SQUEUE_PARTITION=other sh -c {command}"
    assert Slurm(shell).jobs() == {"7": ("ours", True)}
    prints("qstat", '{"Jobs":{"4.pbs":{"Job_Name":"ours","job_state":"Q","Job_Owner":"4711@login"}}}')
    assert Pbs(shell).jobs() == {"4.pbs": ("ours", True)}
