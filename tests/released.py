"""The first release, taken from the repository's history, so that tests can open files that it really wrote."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

FORMAT_1 = "e0d38c87d4abb05abed90441b3dc41be3835d6a2"
_ROOT = Path(__file__).parents[1]


def first_release(folder):
    """Unpack it in `folder`. Returns a function that runs its command line in the current directory."""
    parts = ("planner", "data", "models", "reports", "solvers")
    archive = subprocess.run(["git", "-C", _ROOT, "archive", FORMAT_1, *parts], capture_output=True)
    if archive.returncode:
        pytest.skip("the first release is not in this checkout's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    package = (folder / "planner").rename(folder / "pulseplan")
    for part in parts[1:]:
        (folder / part).rename(package / part)

    def run(*arguments):
        command = [sys.executable, "-m", "pulseplan", *map(str, arguments)]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(folder)}, check=True)

    return run
