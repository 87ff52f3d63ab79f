"""Gather what benchmarks/gpu.py needs on a GPU machine with no network: this package, and the wheels that it lacks.

    python3 benchmarks/gpu_wheels.py FOLDER

It needs pip and uv here. The other machine is taken to be x86-64 Linux with Python 3.12, numpy, numba, CuPy, pandas,
pyarrow, scipy, matplotlib, jinja2, typer, rich, filelock, threadpoolctl, pytest and pytest-xdist. Copy the folder and
the checkout there, and run:

    python3 -m pip install --no-index --no-deps --target site FOLDER/*.whl
    PYTHONPATH=$PWD/site python3 benchmarks/gpu.py
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
MISSING = ("pydantic", "pydantic-core", "annotated-types", "typing-inspection", "typing-extensions")
MISSING += ("tomlkit", "rainflow", "highspy", "pyomo", "tzdata")
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux_2_24_x86_64", "manylinux2014_x86_64")
MOST_MIB = 50


def gather(folder: Path) -> None:
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    download += ["--python-version=3.12", *(f"--platform={each}" for each in PLATFORMS)]
    subprocess.run([*download, "--constraint", ROOT / "constraints.txt", "--dest", folder, *MISSING], check=True)
    subprocess.run(["uv", "build", "--quiet", "--out-dir", folder, ROOT], check=True)
    for source_archive in folder.glob("pulseplan-*.tar.gz"):
        source_archive.unlink()
    size_mib = sum(wheel.stat().st_size for wheel in folder.glob("*.whl")) / 2**20
    print(f"{folder}: {size_mib:.1f} MiB")
    if size_mib > MOST_MIB:
        sys.exit(f"That is more than {MOST_MIB} MiB.")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    gather(Path(sys.argv[1]))
