"""The cache of compiled code, where folders cannot be written or files are damaged."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it relies on POSIX owners and modes")
KERNEL = """
from pathlib import Path
from pulseplan.solvers.runtime.jit import cache_folder, foreign_entry_point

def twice(number):
    return 2 * number

twice = foreign_entry_point(twice, [Path(__file__)])
print(twice(21), sum(twice.stats.cache_hits.values()), cache_folder(twice))
"""


@pytest.fixture
def run_kernel(tmp_path):
    """Plain files stand where the usual folders would be, since permissions do not stop root."""
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    (tmp_path / "temporary").mkdir()
    (tmp_path / "kernel.py").write_text(KERNEL)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    environment = kept | {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "temporary")}

    def run(before="pass"):
        command = [sys.executable, "-P", "-c", f"{before}; import runpy; runpy.run_path('kernel.py')"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def test_a_temporary_folder_serves_later_runs_and_damage_is_repaired(run_kernel, tmp_path):
    answer, hits, folder = run_kernel().stdout.split()
    assert (answer, hits) == ("42", "0")
    assert folder.startswith(str(tmp_path / "temporary"))
    assert run_kernel().stdout.split()[:2] == ["42", "1"]
    for pattern in ("*.nbc", "*.nbi"):
        [file] = (tmp_path / "temporary").rglob(pattern)
        file.write_bytes(file.read_bytes()[:40])
        assert [run_kernel().stdout.split()[:2] for _ in range(2)] == [["42", "0"], ["42", "1"]]


def test_a_folder_that_others_can_write_to_is_not_used(run_kernel, tmp_path):
    (planted := tmp_path / "temporary" / f"pulseplan-cache-{os.getuid()}").mkdir()
    planted.chmod(0o777)
    assert run_kernel().stdout.startswith("42 0")
    assert list((tmp_path / "temporary").rglob("*")) == [planted]


def test_without_any_folder_the_error_names_the_variable(run_kernel):
    last_line = run_kernel("import tempfile; tempfile.tempdir = 'home'").stderr.splitlines()[-1]
    assert "InputError" in last_line
    assert "set NUMBA_CACHE_DIR" in last_line
