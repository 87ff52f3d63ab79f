"""Campaigns with and without each lever. Every figure that a lever adds here is assumed, not measured."""

import math
import tomllib
from copy import deepcopy
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import pulseplan as pp

START = datetime(2025, 1, 1, tzinfo=UTC)
SLOT_S, HOUR_S = 900, 3600
A100 = {"gpus": 4, "clocks_mhz": [900, 1110, 1410], "gpu_idle_w": 55, "host_w": 600, "host_idle_w": 300}
A100 |= {"r_fast_k_per_w": 0.035, "r_k_per_w": 0.08, "tau_s": 45, "limit_c": 80}
CURVE = {"speed": [0.75, 0.88, 1.0], "gpu_w": [200, 250, 400]}


class Case(NamedTuple):
    settings: dict[str, Any]
    jobs: pd.DataFrame
    signals: dict[str, pd.DataFrame]

    def build(self) -> pp.Campaign:
        return pp.build_campaign(self.settings, jobs=self.jobs, signals=self.signals)

    def copy(self) -> "Case":
        return Case(deepcopy(self.settings), self.jobs.copy(), self.signals)

    @property
    def node_type(self) -> dict[str, Any]:
        return next(iter(self.settings["node_types"].values()))

    @property
    def site(self) -> dict[str, Any]:
        return next(iter(self.settings["sites"].values()))


def from_folder(folder: Path) -> Case:
    settings = tomllib.loads((folder / "campaign.toml").read_text())
    signals = {
        name: pd.read_csv(folder / site["signals"]) for name, site in settings["sites"].items() if "signals" in site
    }
    return Case(settings, pd.read_csv(folder / settings["jobs"]), signals)


def generated(jobs: int, *, sites: int = 1, objective: str = "cost", gap_s: float = 900, seed: int = 0) -> Case:
    """A stream of jobs on 16 nodes a site, with a daily price that peaks at another hour in each."""
    rng = np.random.default_rng(seed)
    runtime_s, release_s = rng.lognormal(8.5, 0.6, jobs).round().clip(max=6 * HOUR_S), np.arange(jobs) * gap_s
    table = pd.DataFrame({"id": [f"j{job}" for job in range(jobs)], "app": "sim", "runtime_s": runtime_s})
    table = table.assign(nodes=rng.choice([1, 1, 1, 2], jobs), gpus_per_node=rng.choice([2, 4, 4], jobs))
    table = table.assign(release_s=release_s, deadline_s=release_s + 2 * runtime_s + rng.uniform(4, 24, jobs) * HOUR_S)
    hours = np.arange(math.ceil(table["deadline_s"].max() / HOUR_S) + 48)
    settings = {"format": 1, "start": START, "slot_s": SLOT_S, "horizon_s": len(hours) * HOUR_S, "objective": objective}
    settings |= {"node_types": {"a100": dict(A100)}, "apps": {"sim": {"a100": dict(CURVE)}}, "sites": {}}
    signals = {}
    for site in range(sites):
        racks = [{"name": f"r{rack}", "type": "a100", "nodes": f"s{site}r{rack}n[1-4]"} for rack in range(4)]
        warming_k_per_w = np.outer([1, 1, 2, 3], [1, 2, 3, 6]) * 2e-5
        settings["sites"][f"s{site}"] = {"supply_c": 18, "racks": racks, "recirculation_k_per_w": warming_k_per_w}
        prices = 0.2 + 0.12 * np.sin((hours + 8 * site) * 2 * np.pi / 24)
        signals[f"s{site}"] = pd.DataFrame({"time": START + pd.to_timedelta(hours, unit="h"), "price_per_kwh": prices})
    return Case(settings, table, signals)


def width(case: Case) -> tuple[Case, Case]:
    """Half or twice the nodes at a serial fraction of 2%, and a restart of five minutes."""
    turned = case.copy()
    widths = [f"{nodes // 2} {2 * nodes}".removeprefix("0 ") for nodes in case.jobs["nodes"]]
    return case, turned._replace(jobs=case.jobs.assign(widths=widths, serial_fraction=0.02, restart_s=300))


def memory(case: Case) -> tuple[Case, Case]:
    """Prefetching adds 12% of speed, 8% of watts and 40% of bandwidth. Blocking takes off 3%, 8% and 40%."""
    alone = case.copy()
    alone.node_type["bandwidth_gb_per_s"] = 200
    for curve in (curve for own in alone.settings["apps"].values() for curve in own.values()):
        curve["bandwidth_gb_per_s"] = 44 * np.array(curve["speed"])
    turned = alone.copy()
    for curve in (curve for own in turned.settings["apps"].values() for curve in own.values()):
        factors = {"prefetch": (1.12, 1.08, 1.4), "blocked": (0.97, 0.92, 0.6)}
        keys = ("speed", "gpu_w", "bandwidth_gb_per_s")
        curve["switch_s"] = 20
        curve["variants"] = {
            name: {key: factor * np.array(curve[key]) for key, factor in zip(keys, own, strict=True)}
            for name, own in factors.items()
        }
    return alone, turned


def fans(case: Case, limit_c: float = 58) -> tuple[Case, Case]:
    """Two raised levels: 40 W for 20% less resistance, and 150 W for 35% less."""
    alone = case.copy()
    alone.node_type["limit_c"] = limit_c
    turned, r_k_per_w = alone.copy(), case.node_type["r_k_per_w"]
    turned.node_type["fans"] = [
        {"power_w": 40, "r_k_per_w": 0.8 * r_k_per_w},
        {"power_w": 150, "r_k_per_w": 0.65 * r_k_per_w},
    ]
    return alone, turned


def cooling(case: Case) -> tuple[Case, Case]:
    """Inlets up to 27 C, and a supply that starts at 15 C and may go from 10 to 27 C at 4 K an hour."""
    signals = {name: table.drop(columns="supply_c", errors="ignore") for name, table in case.signals.items()}
    alone = case.copy()._replace(signals=signals)
    alone.site.update(supply_c=15, inlet_limit_c=27)
    turned = alone.copy()
    turned.site.update(supply_range_c=[10, 27], supply_ramp_k_per_h=4)
    return alone, turned


def wear(case: Case) -> tuple[Case, Case]:
    """A node's life is worth 100,000 in the prices' currency."""
    turned = case.copy()
    turned.settings.update(objective="weighted", weights={"cost": 1, "wear": 1e5})
    return case, turned


def sites(case: Case, *, divisible: bool = False, seed: int = 0) -> tuple[Case, Case]:
    """Most data lies at the first site. Links have 1 GB/s, and each site stores 3 TB for jobs from elsewhere.

    Left alone, no site has any storage, so that every job runs where its data lies.
    """
    rng, turned, names = np.random.default_rng(seed), case.copy(), list(case.settings["sites"])
    leaning, sizes_gb = 0.4 ** np.arange(len(names)), rng.lognormal(6, 0.7, len(case.jobs)).round()
    shares = (
        rng.dirichlet(2 * leaning, len(sizes_gb))
        if divisible
        else rng.multinomial(1, leaning / leaning.sum(), len(sizes_gb))
    )
    data = {f"data_gb.{name}": (sizes_gb * shares[:, site]).round() for site, name in enumerate(names)}
    turned = turned._replace(jobs=case.jobs.assign(divisible=divisible, **data))
    turned.settings["links"] = [{"sites": [a, b], "bandwidth_gb_per_s": 1} for a in names for b in names if a < b]
    alone = turned.copy()
    for name in names:
        alone.settings["sites"][name]["storage_gb"], turned.settings["sites"][name]["storage_gb"] = 0, 3000
    return alone, turned


def machines(starts_s: np.ndarray, runtimes_s: np.ndarray, kinds: np.ndarray) -> Case:
    """Machines of 1, 2, 4 or 8 cores, on two kinds of host. Either kind alone has half again the peak demand."""
    cores, mips = np.array([1, 2, 4, 8])[kinds % 4], np.array([2000, 1000, 2500, 1500])[kinds % 4]
    starts_s = starts_s // SLOT_S * SLOT_S
    table = pd.DataFrame({"id": [f"vm{job}" for job in range(len(cores))], "app": "vm", "nodes": 1, "gpus_per_node": 0})
    table = table.assign(cores=cores, mips=mips, fixed_start_s=starts_s, runtime_s=runtimes_s)
    ends = np.ceil((starts_s + runtimes_s) / SLOT_S).astype(int)
    peak = (np.bincount(starts_s // SLOT_S, cores, ends.max() + 1) - np.bincount(ends, cores)).cumsum().max()
    host = {"gpus": 0, "clocks_mhz": [2600], "host_idle_w": 0}
    types = {
        "large": host | {"cores": 32, "mips": 2600, "host_w": 170, "cpu_w": 280},
        "small": host | {"cores": 16, "mips": 3000, "host_w": 110, "cpu_w": 170},
    }
    racks = [
        {"name": name, "type": name, "nodes": f"{name}[1-{math.ceil(1.5 * peak / each['cores'])}]"}
        for name, each in types.items()
    ]
    settings = {
        "format": 1,
        "start": START,
        "slot_s": SLOT_S,
        "horizon_s": int(ends.max()) * SLOT_S,
        "objective": "energy",
    }
    settings |= {"node_types": types, "apps": {"vm": {name: {"speed": [1.0]} for name in types}}}
    return Case(settings | {"sites": {"cloud": {"supply_c": 20, "cop": math.inf, "racks": racks}}}, table, {})
