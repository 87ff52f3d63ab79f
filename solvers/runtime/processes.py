"""Starting one of the package's modules as a process of its own, for compilation and for the exact searches."""

import os
import subprocess
import sys


def start_module(module: str, *arguments: str, pipes: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
    """Start `python -m module` with these arguments. `pipes` is used for its standard input and output.

    The process finds the same packages as this one, and Ctrl-C at the terminal does not reach it.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        stdin=pipes,
        stdout=pipes,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Windows ignores this, and takes the flag below instead
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
