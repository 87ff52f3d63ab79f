"""Ctrl-C, a full disk, too little memory, and standard streams that do not work."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pulseplan.cli.failures import TRACEBACK

from small_campaign import SETTINGS, edited, write_campaign

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these are POSIX signals and devices")
PLAN = ("plan", ".", "--out", "plan", "--solver", "easy")
INTERRUPT_AN_IMPORT = """
import runpy, signal, sys
module = sys.argv.pop(1)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == module and signal.raise_signal(signal.SIGINT))
runpy.run_module("pulseplan", run_name="__main__")
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, "-P", *arguments], stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_ctrl_c_during_an_import_ends_the_command_quietly(module, tmp_path):
    ended = python("-c", INTERRUPT_AN_IMPORT, module, *PLAN, cwd=write_campaign(tmp_path))
    assert (ended.returncode, ended.stderr) == (-signal.SIGINT, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
@pytest.mark.parametrize("arguments", [("example", "demo"), ("--help",)])
def test_a_full_standard_output_gets_one_message(arguments, tmp_path):
    with Path("/dev/full").open("w") as full:
        ended = python("-m", "pulseplan", *arguments, cwd=tmp_path, stdout=full)
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
    assert os.strerror(errno.ENOSPC) in ended.stderr


def test_a_pipe_that_nobody_reads_gets_one_message(run, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        outcome = run("example", "demo")
    assert (outcome.status, outcome.err) == (2, "error: standard output cannot be written (Broken pipe)\n")


@pytest.mark.parametrize(("stream", "status", "says"), [("stdout", 2, "standard output is closed"), ("stderr", 0, "")])
def test_a_closed_stream_does_not_cost_the_plan(run, tmp_path, monkeypatch, stream, status, says):
    write_campaign(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("pulseplan.outputs.render_page", lambda *_, **__: "page")
        patch.setattr(sys, stream, None)
        outcome = run(*PLAN)
    assert (outcome.status, says in outcome.err) == (status, True)
    assert run("replay", ".", "plan/schedule.csv").status == 0


def test_a_disk_that_fills_keeps_the_schedule_and_no_file_of_an_earlier_plan(run, tmp_path, monkeypatch):
    def write_only_csv(path, content, write=Path.write_bytes):
        if not content.startswith(b"job,"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    (write_campaign(tmp_path) / "plan").mkdir()
    (tmp_path / "plan/summary.json").write_text('{"valid": true, "objective": "cost"}')
    monkeypatch.setattr(Path, "write_bytes", write_only_csv)
    outcome = run(*PLAN)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert all(text in outcome.err for text in ("schedule.parquet", "free some space", "only schedule.csv"))
    assert [path.name for path in (tmp_path / "plan").iterdir()] == ["schedule.csv"]


def test_compilation_that_outlives_the_command_leaves_no_warning():
    script = """
import os, subprocess, sys
from pulseplan.solvers.runtime import first_run
first_run.is_ready = lambda stage: False
reads_until_we_exit = [sys.executable, "-c", "import sys; sys.stdin.read()"]
first_run.start_module = lambda *_: subprocess.Popen(reads_until_we_exit, stdin=os.pipe()[0])
first_run.start_compiling(["anneal"], 1)
first_run._compilers.clear()
"""
    ended = python("-W", "always::ResourceWarning", "-c", script)
    assert (ended.returncode, ended.stderr) == (0, "")


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize("command", [PLAN, ("front", ".", "--out", "front")])
def test_a_campaign_too_large_for_the_memory_says_how_much_it_needs(command, run, tmp_path, monkeypatch):
    settings = edited(SETTINGS, 'nodes = "n3"', 'nodes = "m[1-4998]"').replace("= 7200", "= 12_000_000")
    write_campaign(
        tmp_path, settings.replace("0.001, -0.0005", "0, 0"), signals="time,price_per_kwh\n2025-03-01T00:00Z,1\n"
    )
    monkeypatch.setattr("pulseplan.solvers.problem.memory.new_profile", raising(MemoryError()))
    outcome = run(*command)
    assert outcome.status == 2
    assert "error: out of memory: planning 5,000 nodes in 20,000 slots needs about 7 GiB" in outcome.err


@pytest.mark.parametrize(
    ("error", "says"),
    [
        (MemoryError(), "out of memory"),
        (ImportError("libhighs.so: failed to map segment"), "a library cannot be loaded (libhighs.so"),
        (
            RuntimeError("can't start\nnew thread"),
            f"unexpected RuntimeError: can't start new thread; to see where it arose, set {TRACEBACK}=1",
        ),
        (EOFError(), "unexpected EOFError"),
        (BrokenPipeError(errno.EPIPE, "Broken pipe"), "Broken pipe"),
    ],
)
def test_no_failure_passes_for_the_lack_of_a_valid_schedule(error, says, run, monkeypatch):
    monkeypatch.delenv(TRACEBACK)
    monkeypatch.setattr("pulseplan.load", raising(error))
    monkeypatch.setattr("pulseplan.cli.failures.discard", lambda _: None)
    for stream in ("stdout", "stderr"):  # typer wraps them after a broken pipe
        monkeypatch.setattr(sys, stream, getattr(sys, stream))
    outcome = run("replay", ".", "schedule.csv")
    assert (outcome.status, says in outcome.err, "Traceback" in outcome.err) == (2, True, False)


def test_a_comparison_in_which_every_run_fails_is_an_error(run, tmp_path, monkeypatch):
    monkeypatch.setattr("pulseplan.research.trials._warm_up", lambda: None)
    monkeypatch.setattr("pulseplan.research.trials.plan", raising(MemoryError("no room")))
    outcome = run("compare", write_campaign(tmp_path), "--solver", "easy")
    assert (outcome.status, "error: no run came to an end: MemoryError: no room" in outcome.err) == (2, True)


def test_a_report_too_large_for_the_memory_leaves_the_schedule_and_no_older_page(run, tmp_path, monkeypatch):
    write_campaign(tmp_path)
    run(*PLAN)
    assert (tmp_path / "plan/report.html").exists()
    monkeypatch.setattr("pulseplan.outputs.render_page", raising(MemoryError()))
    outcome = run(*PLAN)
    assert (outcome.status, "not enough memory" in outcome.err) == (2, True)
    shown = {path.name for path in (tmp_path / "plan").glob("[!.]*")}
    assert shown == {"schedule.csv", "schedule.parquet", "summary.json"}


@pytest.mark.parametrize("has_runs", [False, True])
def test_an_interrupted_comparison_names_its_folder_only_if_it_has_runs(run, tmp_path, monkeypatch, has_runs):
    def interrupted(*_, out, **__):
        if has_runs:
            (out / "runs").mkdir(parents=True)
            (out / "runs" / "first.json").write_text("{}")
        raise KeyboardInterrupt

    monkeypatch.setattr("pulseplan.compare", interrupted)
    outcome = run("compare", write_campaign(tmp_path), "--out", tmp_path / "compared")
    assert ("The runs that ended are in" if has_runs else "No run was saved yet") in outcome.err
