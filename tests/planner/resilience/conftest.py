import pytest

from pulseplan.solvers.runtime import first_run


@pytest.fixture(autouse=True, scope="session")
def _simulator():
    first_run.compile_now(first_run.SIMULATOR)
