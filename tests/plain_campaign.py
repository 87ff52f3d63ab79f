"""Campaigns with round figures, so that the right plan can be worked out by hand.

A slot is an hour and cooling is free. A GPU draws nothing when idle, 100 W at half speed and 300 W at full speed, so
an hour of work takes 0.2 kWh slowly and 0.3 kWh quickly. A die runs 0.1 K a watt above air of 20 C.
"""

from datetime import UTC, datetime

import numpy as np
import pandas as pd

import pulseplan as pp

HOUR_S = 3600
START = datetime(2025, 1, 1, tzinfo=UTC)


def job(job_id, runtime_s, **columns):
    return {"id": job_id, "app": "sim", "nodes": 1, "gpus_per_node": 1, "runtime_s": runtime_s} | columns


def plain_campaign(
    jobs, *, slots=8, nodes="n1", node_type=None, site=None, rack=None, signals=None, curve=None, **settings
):
    figures = {"gpus": 1, "clocks_mhz": [700, 1400], "gpu_idle_w": 0, "host_w": 0, "host_idle_w": 0}
    figures |= {"r_fast_k_per_w": 0.03, "r_k_per_w": 0.07, "tau_s": 60, "limit_c": 80}
    racks = [{"name": "r1", "type": "box", "nodes": nodes} | (rack or {})]
    settings = {"format": 1, "start": START, "slot_s": HOUR_S, "objective": "energy"} | settings
    settings |= {
        "horizon_s": slots * settings["slot_s"],
        "node_types": {"box": figures | (node_type or {})},
        "apps": {"sim": {"box": curve or {"speed": [0.5, 1.0], "gpu_w": [100, 300]}}},
        "sites": {"hall": {"supply_c": 20, "cop": float("inf"), "racks": racks} | (site or {})},
    }
    if signals is not None:
        times = pd.date_range(START, periods=slots, freq=pd.Timedelta(seconds=settings["slot_s"]))
        signals = {"hall": pd.DataFrame({"time": times} | signals)}
    return pp.build_campaign(settings, jobs=pd.DataFrame(jobs), signals=signals)


def starts_h(replay):
    return dict(zip(replay.jobs["job"], replay.jobs["start_s"] / HOUR_S, strict=True))


def crowded_campaign(count=120, seed=0, **settings):
    """A stream of jobs that compete for the cheap hours of four nodes, one job an hour."""
    rng, slots = np.random.default_rng(seed), count + 24
    jobs = [
        job(f"j{index}", rng.uniform(0.5, 2) * HOUR_S, nodes=int(rng.choice([1, 1, 2, 3])), release_s=index * HOUR_S)
        | {"deadline_s": (index + rng.integers(4, 20)) * HOUR_S}
        for index in range(count)
    ]
    hours = np.arange(slots) / 24 * 2 * np.pi
    signals = {"price_per_kwh": 0.3 + 0.2 * np.sin(hours), "carbon_g_per_kwh": 300 + 200 * np.cos(hours)}
    return plain_campaign(
        jobs, **{"slots": slots, "nodes": "n[1-4]", "signals": signals, "objective": "cost"} | settings
    )


def schedule_of(*pulses, **tables):
    """Each pulse is a job, its nodes, its start and end in seconds, its clock, and perhaps its variant."""
    columns = ["job", "nodes", "start_s", "end_s", "clock_mhz", "variant"][: len(pulses[0])]
    return pp.Schedule.from_frame(pd.DataFrame(pulses, columns=columns), **tables)
