import math

import pandas as pd
import pytest

from pulseplan.data.campaigns import build_campaign
from pulseplan.models.backtest import BacktestFigures, Row, Totals
from pulseplan.models.replay import replay
from pulseplan.models.schedule import PULSE_COLUMNS, Schedule

from plain_campaign import HOUR_S, job, plain_campaign


@pytest.fixture
def replayed():
    """Two nodes and three jobs. `long` and `short` share the first node; the named job is late on the second."""

    def make(name="late", nodes=("g1", "g2"), late_end_s=100):
        node = {"gpus": 4, "clocks_mhz": [1000, 2000], "gpu_idle_w": 50, "host_w": 400, "host_idle_w": 200}
        heat = {"r_fast_k_per_w": 0.04, "r_k_per_w": 0.1, "tau_s": 50, "limit_c": 90}
        racks = [{"name": "r", "type": "t", "nodes": ",".join(nodes)}]
        settings = {
            "format": 1,
            "start": "2024-07-01T00:00:00Z",
            "slot_s": 50,
            "horizon_s": 200,
            "objective": "cost",
            "node_types": {"t": node | heat},
            "apps": {"sim": {"t": {"speed": [0.5, 1], "gpu_w": [150, 400]}}},
            "sites": {"hall": {"supply_c": 20, "cop": 4, "power_cap_w": 5000, "racks": racks}},
        }
        jobs = pd.DataFrame(
            {"id": ["long", "short", name], "gpus_per_node": [1, 2, 4], "runtime_s": [150, 40, 100]}
        ).assign(app="sim", nodes=1, deadline_s=[200, 200, 70])
        times = pd.date_range("2024-07-01", periods=2, freq="100s", tz="UTC")
        signals = {"hall": pd.DataFrame({"time": times, "price_per_kwh": 3600.0, "carbon_g_per_kwh": 300})}
        campaign = build_campaign(settings, jobs=jobs, signals=signals)
        pulses = [
            ("long", nodes[0], 0, 150, 2000),
            ("short", nodes[0], 50, 150, 1000),
            (name, nodes[1], 0, late_end_s, 2000),
        ]
        return campaign, replay(campaign, Schedule.from_frame(pd.DataFrame(pulses, columns=PULSE_COLUMNS)))

    return make


@pytest.fixture(scope="session")
def backtested():
    """A backtest's figures, made up in round numbers. The bill is 5,000 as it ran, of which the jobs add 2,000.

    Each user has one job, which really ran for the first hour on its own node, late on a Sunday in Chicago. Online, the
    n-th job starts n hours later, and runs for an hour at each clock. The jobs share the saving equally.
    """

    def make(users=("ana", "bo"), saving=500.0, objective="cost", currency="USD", **changes):
        ids, count = [f"j{index}" for index in range(len(users))], len(users)
        rates = {"time": ["2025-01-06T00:00Z", "2025-02-06T00:00Z"], "price_per_kwh": 0.1, "carbon_g_per_kwh": 300}
        signals = rates if objective == "cost" else None
        campaign = plain_campaign(
            [job(name, HOUR_S) for name in ids],
            slots=count + 6,
            nodes=f"n[1-{count}]",
            objective=objective,
            start="2025-01-05T20:00:00",
            timezone="America/Chicago",
            signals=signals,
            **({"currency": currency} if currency else {}),
        )
        jobs = pd.DataFrame({"job": ids, "user": users, "start_s": [1.0 * HOUR_S * index for index in range(count)]})
        jobs = jobs.assign(account="", nodes=1, gpus_per_node=1, real_start_s=0.0, real_end_s=1.0 * HOUR_S)
        jobs = jobs.assign(end_s=jobs["start_s"] + 2 * HOUR_S, delay_s=jobs["start_s"] + HOUR_S)
        jobs = jobs.assign(late=jobs["delay_s"] > 2 * HOUR_S, as_run_value=2000 / count, saving=saving / count)
        jobs = jobs.assign(online_value=(2000 - saving) / count, clock_saving=1.2 * saving / count)
        jobs = jobs.assign(timing_saving=-0.2 * saving / count)
        pulses = [
            (name, f"n{index + 1}", (index + hour) * HOUR_S, (index + hour + 1) * HOUR_S, clock_mhz)
            for index, name in enumerate(ids)
            for hour, clock_mhz in enumerate((700, 1400))
        ]

        def totals(value):
            return Totals(10 * value, value, 3 * value) if signals else Totals(value, math.nan, math.nan)

        def row(saved, late_jobs=0, mean_delay_s=0.0, max_delay_s=0.0, **own):
            lateness = late_jobs, mean_delay_s, max_delay_s
            return Row(2000 - saved, 5000 - saved, *lateness, totals(2000 - saved), totals(5000 - saved), **own)

        rows = {
            "as_run": row(0),
            "fixed_clock": row(400, 1, 600, 3 * HOUR_S, clock_mhz=700),
            "online": row(saving, int(jobs["late"].sum()), jobs["delay_s"].mean(), jobs["delay_s"].max()),
            "hindsight": row(625, 0, 1800, 2 * HOUR_S, lower_bound=1350),
        }
        figures = {"campaign": campaign, "rows": rows, "jobs": jobs, "history_name": "sacct.txt"}
        figures |= {"pulses": pd.DataFrame(pulses, columns=PULSE_COLUMNS), "sweep": pd.DataFrame({"varied": []})}
        figures |= {"max_delay_s": 2 * HOUR_S, "from_submission": False, "model_error": None, "assumptions": ()}
        return BacktestFigures(**figures | changes)

    return make
