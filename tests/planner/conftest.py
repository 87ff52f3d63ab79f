import gc
import sys
from typing import NamedTuple

import pytest

from pulseplan.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(monkeypatch, capsys, tmp_path, _compiled):
    """Run the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pulseplan", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        gc.unfreeze()  # the command freezes what it imported
        return Outcome(ending.value.code, *capsys.readouterr())

    return run
