"""Ctrl-C, a full disk and standard streams that do not work."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from small_campaign import write_campaign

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
        patch.setattr("pulseplan.outputs.page_of", lambda *_, **__: "page")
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
