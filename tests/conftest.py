import os

import pytest

import pulseplan as pp
from pulseplan.cli.failures import TRACEBACK
from pulseplan.solvers.runtime import first_run

from plain_campaign import job, plain_campaign

# Otherwise a bug would end a command with the status of bad input, which many tests expect.
os.environ[TRACEBACK] = "1"


@pytest.fixture(scope="session")
def _compiled():
    """Pay for first-run compilation once, outside any test's time limit."""
    pp.plan(plain_campaign([job("a", 60)]), iterations=1)
    first_run.compile_now(*first_run.SEARCH_STAGES)
