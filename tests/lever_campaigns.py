"""Seeded campaigns that mix the levers, made through the reader as a user's would be."""

import warnings

import numpy as np
import pandas as pd

import pulseplan as pp

from plain_campaign import START

OBJECTIVES = ("cost", "energy", "makespan", "weighted")
TERMS = {"energy_kwh": 1, "cost": 4, "makespan_s": 1e-4, "completion_s": 5e-5, "peak_power_kw": 1}
TERMS |= {"peak_temperature_c": 0.05, "wear": 1e4}
LEVERS = ("widths", "checkpoints", "walltime", "variants", "bandwidth", "fans", "supply", "data", "divisible", "cores")


def lever_campaign(seed, *, levers=None, jobs=None, slots=None, nodes=3):
    """Each lever is there about half the time, unless they are named. A draw that the reader refuses is repeated."""
    for attempt in range(100):
        rng = np.random.default_rng([seed, attempt])
        has = {name: rng.random() < 0.45 if levers is None else name in levers for name in LEVERS}
        objective = OBJECTIVES[seed % len(OBJECTIVES)]
        try:
            with warnings.catch_warnings(action="error"):
                return _campaign(rng, has, objective, jobs or int(rng.integers(2, 7)), slots, nodes)
        except pp.InputError:
            continue
    raise AssertionError(f"seed {seed} gives no campaign")


def _campaign(rng, has, objective, count, slots, nodes):
    slot_s, slots = float(rng.choice([60, 1800])), slots or 4 + 3 * count
    names = ["east", "west"][: 1 + (has["data"] or has["divisible"] or rng.random() < 0.2)]
    has_hosts = has["cores"] and rng.random() < 0.5
    settings = {
        "format": 1,
        "start": START,
        "slot_s": slot_s,
        "horizon_s": slots * slot_s,
        "objective": objective,
        "node_types": {"box": _box(rng, has)},
        "apps": {"sim": {"box": _curve(rng, has, slot_s, "gpu_w")}},
        "sites": {name: _site(rng, has, name, slot_s, nodes, has_hosts) for name in names},
    }
    if has_hosts:
        host = {"gpus": 0, "cores": 8, "mips": 2000, "cpu_w": 150, "clocks_mhz": [1200, 2400]}
        settings["node_types"]["host"] = host | {"host_w": 90, "host_idle_w": 0}
        settings["apps"]["sim"]["host"] = _curve(rng, has, slot_s, "cpu_w")
    if has["data"] or has["divisible"]:
        settings["links"] = [{"sites": names, "bandwidth_gb_per_s": rng.uniform(60, 200) / slot_s}]
    if objective == "weighted":
        settings["weights"] = {name: TERMS[name] for name in rng.choice(list(TERMS), 3, replace=False).tolist()}
    settings |= [{}, {}, {}, {"min_pulse_s": 2 * slot_s}, {"pulses": False}][rng.integers(5)]
    times, least = (
        pd.date_range(START, periods=slots, freq=pd.Timedelta(seconds=slot_s)),
        rng.choice([0.05, 0.05, -0.1]),
    )
    signals = {name: pd.DataFrame({"time": times, "price_per_kwh": rng.uniform(least, 0.5, slots)}) for name in names}
    rows = [_job(rng, has, index, slot_s, slots, names) for index in range(count)]
    return pp.build_campaign(settings, jobs=pd.DataFrame(rows), signals=signals)


def _box(rng, has):
    box = {"gpus": 2, "clocks_mhz": [700, 1400], "gpu_idle_w": 40, "host_w": 300, "host_idle_w": 100}
    box |= {"r_fast_k_per_w": 0.03, "r_k_per_w": 0.12, "tau_s": 60, "limit_c": rng.uniform(58, 85)}
    box |= {"cores": 8, "mips": 2000, "cpu_w": 120} if has["cores"] else {}
    box |= {"bandwidth_gb_per_s": rng.uniform(70, 130)} if has["bandwidth"] else {}
    fans = [{"power_w": 20, "r_k_per_w": 0.09}, {"power_w": 70, "r_k_per_w": 0.06}]
    return box | ({"fans": fans} if has["fans"] else {})


def _curve(rng, has, slot_s, watts):
    def strategy():
        figures = {
            "speed": np.array([0.6, 1.0]) * rng.uniform(0.9, 1.3),
            watts: np.array([130, 300]) * rng.uniform(0.8, 1.1),
        }
        demand = np.array([0.7, 1.0]) * rng.uniform(20, 70)
        return figures | ({"bandwidth_gb_per_s": demand} if has["bandwidth"] and watts == "gpu_w" else {})

    other = {"variants": {"blocked": strategy()}, "switch_s": rng.choice([0, 0.1]) * slot_s}
    return strategy() | (other if has["variants"] else {})


def _site(rng, has, name, slot_s, nodes, has_hosts):
    racks = [{"name": "a", "type": "box", "nodes": f"{name}[1-{rng.integers(1, nodes + 1)}]"}]
    racks.append({"name": "b", "type": "host" if has_hosts else "box", "nodes": f"{name}-b", "inlet_offset_c": 2})
    site = {"supply_c": 20, "racks": racks}
    site |= (
        {"recirculation_k_per_w": rng.uniform(rng.choice([0, 0, -3e-4]), 2e-3, (2, 2))} if rng.random() < 0.6 else {}
    )
    site |= [{}, {}, {"power_cap_w": rng.uniform(1300, 2200)}, {"inlet_limit_c": rng.uniform(25, 28)}][rng.integers(4)]
    site |= {"max_walltime_s": rng.uniform(2, 4) * slot_s} if has["walltime"] else {}
    site |= {"supply_range_c": [15, 27], "supply_ramp_k_per_h": 1.5 * 3600 / slot_s} if has["supply"] else {}
    return site | ({"storage_gb": rng.uniform(60, 250)} if rng.random() < 0.5 else {})


def _job(rng, has, index, slot_s, slots, sites):
    def now_and_then(lever):
        return has[lever] and rng.random() < 0.6

    release_s, runtime_s = (
        rng.uniform(0, slots / 4) * slot_s * (rng.random() < 0.5),
        rng.uniform(0.4, slots / 6 + 0.6) * slot_s,
    )
    row = {"id": f"j{index}", "app": "sim", "nodes": 1, "gpus_per_node": int(rng.integers(1, 3))}
    row |= {
        "runtime_s": runtime_s,
        "release_s": release_s,
        "after": f"j{index - 1}" * int(index and rng.random() < 0.15),
    }
    row |= {"deadline_s": release_s + runtime_s * rng.uniform(1.5, 3) + 3 * slot_s} if rng.random() < 0.4 else {}
    row |= {"widths": f"2={rng.uniform(1.3, 2.1):.2f}"} if now_and_then("widths") else {}
    if now_and_then("divisible"):
        row |= {"divisible": True} | {f"data_gb.{site}": rng.uniform(10, 150) for site in sites}
    else:
        row |= {"restart_s": rng.choice([0, 0.15]) * slot_s} if now_and_then("checkpoints") else {}
        row |= {f"data_gb.{rng.choice(sites)}": rng.uniform(10, 150)} if now_and_then("data") else {}
    if now_and_then("cores"):
        row |= {"cores": int(rng.integers(1, 7)), "mips": rng.choice([np.nan, 1000])}
        row |= {"gpus_per_node": 0} if rng.random() < 0.5 else {}
        row |= (
            {"fixed_start_s": np.ceil(release_s / slot_s) * slot_s} if rng.random() < 0.3 and not row["after"] else {}
        )
    return row
