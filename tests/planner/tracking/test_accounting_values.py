"""What an audit makes of sacct's odd values."""

import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.models.errors import InputError

from plain_campaign import HOUR_S, job, plain_campaign

HEADER = b"JobID|JobName|NodeList|Start|End|State|ConsumedEnergyRaw\n"
HOUR = "2025-01-01T00:00:00|2025-01-01T01:00:00"


@pytest.fixture
def audit(tmp_path):
    def audit(times, energy="0", more=b"", timezone="UTC"):
        (tmp_path / "sacct.txt").write_bytes(HEADER + f"5|a|n1|{times}|COMPLETED|{energy}\n".encode() + more)
        pulses = pd.DataFrame([("a", "n1", 0, HOUR_S, 1400)], columns=["job", "nodes", "start_s", "end_s", "clock_mhz"])
        campaign = plain_campaign([job("a", HOUR_S)])
        return pp.audit(campaign, pp.Schedule.from_frame(pulses), tmp_path / "sacct.txt", timezone=timezone)

    return audit


@pytest.mark.parametrize("none", [2**64 - 2, 2**64 - 1, 2**32 - 2])
def test_no_value_is_no_measured_energy(audit, none):
    assert audit(HOUR, 7_200_000).summary()["node_kwh"]["measured"] == 2
    assert audit(HOUR, none).summary().get("node_kwh") is None


def test_a_stray_byte_in_another_jobs_name_does_no_harm(audit):
    found = audit(HOUR, more=b"6|caf\xe9|n9|Unknown|Unknown|PENDING|\n")
    assert found.jobs["state"].tolist() == ["finished"]


def test_a_job_that_spans_the_clock_change_ends_after_its_start(audit):
    found = audit("2025-10-26T02:30:00|2025-10-26T02:24:00", timezone="Europe/Oslo")
    assert found.jobs["runtime_error"].tolist() == pytest.approx([-0.1])


def test_relative_times_are_refused_with_the_cause(audit):
    with pytest.raises(InputError, match="SLURM_TIME_FORMAT unset"):
        audit("Ystday 23:00|00:10:00")
