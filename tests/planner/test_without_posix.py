"""Everything but the node agent and submission works without what Windows lacks."""

import os
import subprocess
import sys

import pytest

from small_campaign import write_campaign

pytestmark = pytest.mark.usefixtures("_compiled")
# Only the package's own imports are refused, since the libraries were built for this system. As sitecustomize, it
# holds in the processes that a command starts too.
SITECUSTOMIZE = """
import builtins, os, signal, types

MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}
LACKING = {
    "os": "chown fchown fdatasync fork getegid geteuid getgid getloadavg getpgid getpgrp getuid killpg lockf mkfifo "
    "nice sched_getaffinity setpgid setsid statvfs sysconf uname wait O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK "
    "WNOHANG",
    "signal": "alarm pause pthread_kill pthread_sigmask setitimer SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE "
    "SIGQUIT SIGSTOP SIGTSTP SIGUSR1 SIGUSR2 SIGXCPU",
}
real_import = builtins.__import__

def guarded_import(name, globals=None, *arguments, **options):
    if not ((globals or {}).get("__package__") or "").startswith("pulseplan"):
        return real_import(name, globals, *arguments, **options)
    if name in MODULES:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    module = real_import(name, globals, *arguments, **options)
    if name not in LACKING:
        return module
    stripped = types.ModuleType(name)
    vars(stripped).update({key: value for key, value in vars(module).items() if key not in LACKING[name].split()})
    return stripped

builtins.__import__ = guarded_import
"""
IMPORT_ALL = """
import importlib, pkgutil, pulseplan
needs_more = ("pulseplan.onsite.", "pulseplan.solvers.population.devices.cuda", "pulseplan.solvers.learning.")
for module in pkgutil.walk_packages(pulseplan.__path__, "pulseplan."):
    if not module.name.startswith(needs_more):
        importlib.import_module(module.name)
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(SITECUSTOMIZE)
    write_campaign(tmp_path)
    (tmp_path / "schedule.csv").write_text(
        "job,nodes,start_s,end_s,clock_mhz\n007,n[1-3],0,1200,1400\nNA,n1,1200,1800,1400\n"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))

    def run(*arguments):
        command = [sys.executable, "-P", *arguments]
        ended = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True)
        return ended.returncode, ended.stderr.decode()

    return run


@pytest.mark.parametrize("statement", ["import fcntl", "import os; os.getuid"])
def test_the_stand_in_refuses_what_windows_lacks(python, statement):
    assert python("-c", f"__package__ = 'pulseplan'; {statement}")[0] == 1


def test_every_module_imports(python):
    assert python("-c", IMPORT_ALL) == (0, "")


@pytest.mark.parametrize(
    "command",
    [
        "plan . --out plan --solver milp --iterations 1 --checkpoint search.npz",
        "export . schedule.csv --to csv --out tables",
        "replan . schedule.csv --now 600 --out again --iterations 1",
    ],
)
def test_commands_work(python, command):
    assert python("-m", "pulseplan", *command.split()) == (0, "")
