"""SIGTERM, by which a batch system stops a job, does what Ctrl-C does."""

import json
import os
import signal
import subprocess
import sys

import pytest

import pulseplan as pp
from pulseplan.data.campaigns.writing import write_campaign

from plain_campaign import crowded_campaign

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="it is a POSIX signal"),
    pytest.mark.usefixtures("_compiled"),
]
FOR_EVER = ("--time-limit", "86400", "--threads", "1")
# Twice, as from `timeout`, which signals the command and then its group.
TERMINATE_IN = """
import pkgutil, runpy, signal, sys
owner, _, name = sys.argv.pop(1).rpartition(".")
owner = pkgutil.resolve_name(owner)
real = getattr(owner, name)

def terminated(*arguments, **options):
    try:
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.raise_signal(signal.SIGTERM)
    return real(*arguments, **options)

setattr(owner, name, terminated)
runpy.run_module("pulseplan", run_name="__main__")
"""


@pytest.fixture
def terminate_in(tmp_path):
    """Run a command that gets the signal each time it calls the named function."""
    campaign = crowded_campaign(40)
    write_campaign(campaign, tmp_path)
    pp.plan(campaign, "easy").schedule.to_frame().to_csv(tmp_path / "easy.csv", index=False)

    def run(function, *arguments):
        command = [sys.executable, "-P", "-c", TERMINATE_IN, f"pulseplan.{function}", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def read_summary(folder):
    summary = json.loads((folder / "summary.json").read_text())
    return summary["valid"], summary["interrupted"], (folder / "schedule.csv").exists()


@pytest.mark.parametrize("function", ["solvers.portfolio.anneal", "planning.default_threads"])
def test_plan_writes_the_best_so_far(function, terminate_in, tmp_path):
    ended = terminate_in(function, "plan", ".", "--out", "plan", "--solver", "ga", "--iterations", "3")
    assert (ended.returncode, "when it was interrupted" in ended.stdout) == (0, True)
    assert read_summary(tmp_path / "plan") == (True, True, True)


def test_replan_writes_its_plan_even_if_the_signal_comes_before_its_search(terminate_in, tmp_path):
    command = ("replan", ".", "easy.csv", "--now", "7200", "--out", "again", *FOR_EVER)
    assert terminate_in("tracking.solving.Replanner", *command).returncode == 0
    assert read_summary(tmp_path / "again") == (True, True, True)


def test_front_writes_the_points_so_far(terminate_in, tmp_path):
    ended = terminate_in("solvers.population.fronts.nsga.Nsga.advance", "front", ".", "--out", "front", *FOR_EVER)
    assert (ended.returncode, "interrupted" in ended.stdout) == (0, True)
    assert (tmp_path / "front/point-000.csv").exists()


def test_compare_keeps_the_runs_that_ended(terminate_in, tmp_path):
    command = ("compare", ".", "--solver", "easy,milp", "--out", "runs", *FOR_EVER)
    ended = terminate_in("solvers.milp.solver.search_exactly", *command)
    assert (ended.returncode, "run the same command to go on" in ended.stderr) == (130, True)
    assert len(list((tmp_path / "runs/runs").iterdir())) == 1


def test_watch_ends_after_the_look_that_it_was_in(tmp_path):
    write_campaign(campaign := crowded_campaign(3), tmp_path)
    pp.plan(campaign, "easy").schedule.to_frame().to_csv(tmp_path / "easy.csv", index=False)
    script = """
import runpy, signal, pulseplan
steady = pulseplan.Round("steady")
looks = iter([steady])
pulseplan.watch = lambda *_, **__: signal.raise_signal(signal.SIGTERM) or next(looks)
runpy.run_module("pulseplan", run_name="__main__")
"""
    command = [sys.executable, "-P", "-c", script, "watch", ".", "easy.csv", "--submitted", "batch", "--every", "0.01"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout.count("Nothing to replan")) == (0, 1)


def test_with_nothing_to_save_it_ends_the_command_as_usual(terminate_in):
    ended = terminate_in("data.campaigns.loading.read_settings", "plan", ".", "--out", "plan")
    assert (ended.returncode, ended.stderr) == (-signal.SIGTERM, "")
