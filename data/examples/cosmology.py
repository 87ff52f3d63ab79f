"""A synthetic cosmology campaign: simulations cut into restart chains, and the analysis of their snapshots."""

import math
import tomllib
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from random import Random
from typing import NamedTuple

import pandas as pd

from pulseplan.data.files import read_text

SEED = 1
HOUR_S = 3600
PARTS = 4  # the jobs of one simulation; each restarts from the checkpoint of the one before
ANALYSIS_GRACE_H = 16
CAPPED_HOURS = range(17, 21)
USUAL_CAP_W = 42_000
EVENING_CAP_W = 24_000


class Simulation(NamedTuple):
    """One simulation, which becomes a chain of jobs with their analyses."""

    name: str
    app: str
    nodes: int
    release_h: int
    due_h: int  # for the simulation; its analysis has ANALYSIS_GRACE_H more
    analysis: str


class Job(NamedTuple):
    """One row of the jobs table."""

    id: str
    app: str
    nodes: int
    gpus_per_node: int
    runtime_s: int
    release_s: int
    deadline_s: int
    after: str


SIMULATIONS = (
    Simulation("dm-zoom", "compute", nodes=2, release_h=0, due_h=31, analysis="halos"),
    Simulation("mhd-cluster", "mixed", nodes=4, release_h=0, due_h=28, analysis="spectrum"),
    Simulation("dm-box500", "compute", nodes=8, release_h=0, due_h=66, analysis="halos"),
    Simulation("mhd-dynamo", "memory", nodes=2, release_h=24, due_h=72, analysis="spectrum"),
    Simulation("mhd-filament", "mixed", nodes=4, release_h=28, due_h=76, analysis="spectrum"),
    Simulation("dm-box100", "compute", nodes=4, release_h=32, due_h=80, analysis="halos"),
)


def cosmology_files() -> dict[str, str]:
    """Return the text of the example's files by name. It is the same on every call."""
    campaign = read_text(Path(__file__).with_name("cosmology.toml"))
    settings = tomllib.loads(campaign)
    random = Random(SEED)  # unlike numpy's, its stream is the same in every version
    jobs = pd.DataFrame([job for simulation in SIMULATIONS for job in _jobs_of(simulation, random)])
    signals = _signals(settings["start"], settings["horizon_s"] // HOUR_S, random)
    return {
        "campaign.toml": campaign,
        "jobs.csv": jobs.to_csv(index=False, lineterminator="\n"),
        "signals.csv": signals.to_csv(index=False, lineterminator="\n"),
    }


def _jobs_of(simulation: Simulation, random: Random) -> Iterator[Job]:
    """Yield a simulation's jobs: initial conditions, each part with the analysis of its snapshot, and a summary."""

    def job(step: str, app: str, nodes: int, gpus: int, hours: tuple[float, float], after: list[Job]) -> Job:
        return Job(
            id=f"{simulation.name}-{step}",
            app=app,
            nodes=nodes,
            gpus_per_node=gpus,
            runtime_s=60 * round(60 * random.uniform(*hours)),
            release_s=HOUR_S * simulation.release_h,
            deadline_s=HOUR_S * (simulation.due_h + (ANALYSIS_GRACE_H if app == "analysis" else 0)),
            after=" ".join(parent.id for parent in after),
        )

    previous = job("init", "memory", nodes=1, gpus=4, hours=(0.4, 0.9), after=[])
    yield previous
    analysis_gpus = 1 if simulation.nodes < 4 else 2
    analyses = []
    for part in range(1, PARTS + 1):
        previous = job(f"part{part}", simulation.app, simulation.nodes, gpus=4, hours=(4.5, 7.5), after=[previous])
        analyses.append(
            job(f"{simulation.analysis}{part}", "analysis", 1, analysis_gpus, hours=(0.7, 2.5), after=[previous])
        )
        yield previous
        yield analyses[-1]
    yield job("summary", "analysis", nodes=1, gpus=1, hours=(0.5, 1.5), after=analyses)


def _signals(start: datetime, hours: int, random: Random) -> pd.DataFrame:
    """Hourly prices with a morning peak, a solar dip and an evening peak, and a lower power cap in the evening."""
    times = [start + timedelta(hours=hour) for hour in range(hours)]
    sunshine = {day: random.uniform(0.5, 1.2) for day in sorted({time.date() for time in times})}
    prices = [
        0.16
        + 0.05 * _bump(time.hour, centre_h=7, width_h=1.5)
        - 0.09 * _bump(time.hour, centre_h=13, width_h=2.5) * sunshine[time.date()]
        + 0.13 * _bump(time.hour, centre_h=19, width_h=1.8)
        + random.uniform(-0.005, 0.005)
        for time in times
    ]
    return pd.DataFrame(
        {
            "time": [f"{time:%Y-%m-%dT%H:%M:%SZ}" for time in times],
            "price_per_kwh": [round(price, 4) for price in prices],
            "power_cap_w": [EVENING_CAP_W if time.hour in CAPPED_HOURS else USUAL_CAP_W for time in times],
        }
    )


def _bump(hour: int, centre_h: float, width_h: float) -> float:
    return math.exp(-0.5 * ((hour - centre_h) / width_h) ** 2)
