"""Generate seeded synthetic campaigns of any size, load, slack and heat."""

import math
from datetime import UTC, datetime
from numbers import Integral, Real

import numpy as np
import pandas as pd

from pulseplan.data.campaigns import build_campaign
from pulseplan.models import limits
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError

_START = datetime(2025, 1, 6, tzinfo=UTC)
_SLOT_S = 900
_HOUR_S = 3600
_RACK_NODES, _MOST_RACKS = 10, 250
_RECIRCULATION_K_PER_W = 1e-3  # how much a rack's inlet warms for each watt of the mean node
_COOL_LIMIT_C, _HOT_LIMIT_C = 92.0, 60.0  # the temperature limits at `heat` 0 and 1
_APPS = {"compute": ["compute"], "mixed": ["mixed"], "memory": ["memory"], "all": ["compute", "mixed", "memory"]}


def generate(
    jobs: int = 100,
    nodes: int = 16,
    *,
    load: float = 0.5,
    slack: float = 2.0,
    heat: float = 0.5,
    apps: str = "all",
    objective: str = "cost",
    seed: int = 0,
) -> Campaign:
    """Generate a synthetic campaign on nodes with four A100s, with hourly prices and carbon intensities.

    Args:
        jobs: The number of jobs.
        nodes: The number of nodes.
        load: The share of the nodes' time that the jobs take at top speed, over the period in which they arrive.
        slack: The time that a job's deadline leaves to spare, as a multiple of its run time, on average.
        heat: How tight the temperature limit is. At 0 every clock is safe, and at 1 only the low-power clocks are.
        apps: The jobs' app: "compute", "mixed" or "memory", or "all" for a random one of these for each job.
        objective: "energy", "cost", "carbon" or "makespan".
        seed: The random seed. The same arguments give the same campaign.

    Returns:
        The checked campaign.

    Raises:
        InputError: An argument is of the wrong type or out of range.
    """
    for name, given, kind, least, most in (
        ("jobs", jobs, Integral, 1, limits.MAX_JOBS),
        ("nodes", nodes, Integral, 1, limits.MAX_NODES),
        ("load", load, Real, 0.01, 100),
        ("slack", slack, Real, 0, 1000),
        ("heat", heat, Real, 0, 1),
        ("seed", seed, Integral, 0, math.inf),
    ):
        if isinstance(given, bool) or not isinstance(given, kind) or not least <= given <= most:
            wanted = "whole number" if kind is Integral else "number"
            raise InputError(f"{name} is {given!r}; give a {wanted} from {least} to {most}")
    if apps not in _APPS:
        raise InputError(f"apps is {apps!r}; use one of {', '.join(_APPS)}")
    rng = np.random.default_rng(seed)
    table = _jobs(rng, jobs, nodes, load, slack).assign(app=rng.choice(_APPS[apps], jobs))
    # How long the jobs would fill the whole cluster, with a slot more for each since starts fall on slot boundaries.
    busy_s = (table["runtime_s"] + _SLOT_S) @ table["nodes"] / nodes
    # The horizon covers every deadline and twice the total work, with two of the longest jobs to spare.
    hours = math.ceil(max(table["deadline_s"].max(), 2 * busy_s) / _HOUR_S + 2 * table["runtime_s"].max() / _HOUR_S)
    node_type = {"profile": "a100", "limit_c": _COOL_LIMIT_C + heat * (_HOT_LIMIT_C - _COOL_LIMIT_C)}
    settings = {"format": 1, "start": _START, "slot_s": _SLOT_S, "horizon_s": hours * _HOUR_S, "objective": objective}
    settings |= {"node_types": {"a100": node_type}, "sites": {"hall": _site(rng, nodes)}}
    return build_campaign(settings, jobs=table, signals={"hall": _signals(rng, hours)})


def _jobs(rng: np.random.Generator, count: int, nodes: int, load: float, slack: float) -> pd.DataFrame:
    """Draw jobs with log-normal run times of about 80 minutes, widths that are powers of 2, and uniform arrivals."""
    runtime_s = rng.lognormal(8.5, 0.9, count).clip(600, 24 * _HOUR_S).round()
    # Most jobs are narrow, and none takes more than half of a cluster of several nodes.
    widths = (2 ** rng.binomial(max(nodes.bit_length() - 2, 0), 0.25, count)).clip(max=128)
    release_s = np.sort(rng.uniform(0, runtime_s @ widths / nodes / load, count)).round()
    spare_s = slack * runtime_s * rng.uniform(0.5, 1.5, count)
    return pd.DataFrame(
        {
            "id": [f"j{number}" for number in range(1, count + 1)],
            "nodes": widths,
            "gpus_per_node": 4,
            "runtime_s": runtime_s,
            "release_s": release_s,
            "deadline_s": (np.ceil(release_s / _SLOT_S) * _SLOT_S + runtime_s + spare_s).round(),
        }
    )


def _site(rng: np.random.Generator, nodes: int) -> dict[str, object]:
    """Return a site's settings: racks in a row, with warmer inlets higher up and a spread of thermal resistance."""
    members = np.array_split(np.arange(1, nodes + 1), min(math.ceil(nodes / _RACK_NODES), _MOST_RACKS))
    position = np.arange(len(members))
    nearness = 0.5 ** np.abs(position[:, None] - position)  # recirculation halves with each rack of distance
    racks = [
        {"name": f"r{number}", "type": "a100", "nodes": f"n[{own[0]}-{own[-1]}]"}
        | {"inlet_offset_c": np.linspace(0, 3, len(own)).round(1).tolist()}
        | {"r_k_per_w": rng.uniform(0.055, 0.09, len(own)).round(3).tolist()}
        for number, own in enumerate(members, 1)
    ]
    recirculation = _RECIRCULATION_K_PER_W / len(members[0]) * nearness / nearness.sum(axis=1, keepdims=True)
    return {"supply_c": 22, "recirculation_k_per_w": recirculation.round(12).tolist(), "racks": racks}


def _signals(rng: np.random.Generator, hours: int) -> pd.DataFrame:
    """Return hourly prices and carbon with an evening peak, and a dip at noon whose depth changes from day to day."""
    hour = np.arange(hours + 1)
    sun = rng.uniform(0.2, 1, hours // 24 + 1)[hour // 24] * np.exp(-(((hour % 24 - 13) / 3.5) ** 2))
    evening = np.exp(-(((hour % 24 - 19) / 2.5) ** 2))
    return pd.DataFrame(
        {
            "time": pd.date_range(_START, periods=len(hour), freq="h"),
            "price_per_kwh": (0.16 - 0.11 * sun + 0.12 * evening + rng.normal(0, 0.008, len(hour))).round(4),
            "carbon_g_per_kwh": (380 - 240 * sun + 60 * evening + rng.normal(0, 12, len(hour))).round(),
        }
    )
