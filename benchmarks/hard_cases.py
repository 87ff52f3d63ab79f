"""Generated campaigns in ten hard shapes. Each comes with a *witness*, a valid schedule that sets its deadlines.

The witness takes the jobs in order of release, and gives each the first start at which random nodes keep the limits at
a random clock. A job is due some time after it ends there, so all deadlines can be met, except in the overload. The
apps are those of the bundled A100 profile. The prices and the cluster are made up.
"""

import math
import tomllib
from dataclasses import dataclass
from importlib.resources import files
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import pulseplan as pp

SLOT_S, HOUR_S = 900, 3600
START = pd.Timestamp("2025-01-06", tz="UTC")
PROFILE = tomllib.loads((files("pulseplan.data.profiles") / "a100.toml").read_text())
MOST_SLOTS = 2000  # that a witness may take
MARGIN_K = 1.0  # the witness judges heat by the steady state, and a heat sink lags behind that
# Each node type's speed, GPU watts and host watts, as multiples of the profile's.
TYPES = {"a100": (1.0, 1.0, 1.0), "old": (0.45, 0.8, 0.8), "new": (2.0, 1.25, 1.25)}
# The power cap in each hour of the day. The idle cluster draws 16.6 kW.
DAILY_CAP_W = [26_000] * 3 + [48_000] * 3 + [26_000] * 6 + [48_000] * 6 + [32_000] * 3 + [26_000] * 3


@dataclass(frozen=True)
class Shape:
    jobs: int
    load: float  # the jobs' GPU-hours at top speed, over those of the cluster while they arrive
    deadlines: str = "mixed"  # or "tight", "loose", "none", "last" (of a workflow) or "ignoring load"
    objective: str = "cost"
    racks: tuple[str, ...] = ("a100",) * 4  # the node type of each
    rack_nodes: int = 8
    gpus: int = 4  # of a node; jobs share nodes that have more
    widths: tuple[int, ...] = (1, 2, 4, 8)
    longest_s: int = 16 * HOUR_S
    least_mhz: int = 1110  # the witness draws its clocks from this one up, and lowers them if a limit demands it
    supply_c: float = 22
    limit_c: float = 83
    workflows: int = 0
    wide_jobs: int = 0  # these take most of the cluster
    is_capped: bool = False
    is_spiky: bool = False

    @property
    def is_overloaded(self) -> bool:
        """Whether its deadlines do not follow from the witness, so that some jobs may have to be late."""
        return self.deadlines == "ignoring load"


SHAPES = {
    "a-loaded": Shape(300, 0.97, "tight", longest_s=6 * HOUR_S, least_mhz=1305),
    "b-hot": Shape(200, 0.45, widths=(1, 2, 4), supply_c=32, limit_c=68),
    "c-nodeadline": Shape(300, 0.6, "none"),
    "d-shared": Shape(400, 0.55, objective="energy", racks=("a100",) * 2, rack_nodes=4, gpus=8, widths=(1,)),
    "e-dag": Shape(300, 1.0, "last", widths=(1, 2, 4), workflows=12),
    "f-cap": Shape(250, 0.4, is_capped=True),
    "g-spiky": Shape(250, 0.45, "loose", is_spiky=True),
    "h-hetero": Shape(250, 0.65, objective="energy", racks=("old", "a100", "new"), rack_nodes=12),
    "i-wide": Shape(250, 0.65, racks=("a100",) * 8, widths=(1, 2, 4), wide_jobs=6),
    "j-overload": Shape(200, 1.6, "ignoring load"),
}


class Case(NamedTuple):
    campaign: pp.Campaign
    witness: pp.Schedule


def draw(shape: Shape, seed: int, deadlines: str = "soft") -> Case:
    """Generate a campaign of this shape. `deadlines` is the campaign's key of that name."""
    rng = np.random.default_rng(seed)
    settings, jobs, signals = _settings(shape, rng), _jobs(shape, rng), _signals(shape, rng)
    pulses = _Witness(shape, settings, signals, rng).schedule(jobs)
    settings |= {"deadlines": deadlines, "horizon_s": SLOT_S * math.ceil(1.15 * pulses["end_s"].max() / SLOT_S)}
    jobs["deadline_s"] = _deadlines_s(shape, jobs, pulses.pop("finish_s"), rng).clip(max=settings["horizon_s"])
    return Case(pp.build_campaign(settings, jobs=jobs, signals={"hall": signals}), pp.Schedule.from_frame(pulses))


def _settings(shape: Shape, rng: np.random.Generator) -> dict[str, Any]:
    types, apps = {}, {app: {} for app in PROFILE["apps"]}
    for name in dict.fromkeys(shape.racks):
        speed, gpu, host = TYPES[name]
        types[name] = {key: PROFILE[key] for key in ("clocks_mhz", "gpu_idle_w", "r_fast_k_per_w", "tau_s")}
        types[name] |= {key: PROFILE[key] * host * shape.gpus / 4 for key in ("host_w", "host_idle_w")}
        types[name] |= {"gpus": shape.gpus, "limit_c": shape.limit_c, "r_k_per_w": PROFILE["r_k_per_w"]}
        for app, curve in PROFILE["apps"].items():
            apps[app][name] = {
                "speed": [speed * each for each in curve["speed"]],
                "gpu_w": [gpu * each for each in curve["gpu_w"]],
            }
    racks = [
        {"name": f"r{rack}", "type": name, "nodes": f"r{rack}n[1-{shape.rack_nodes}]"}
        | {"inlet_offset_c": np.linspace(0, 3, shape.rack_nodes).tolist()}
        | {"r_k_per_w": rng.uniform(0.06, 0.11, shape.rack_nodes).tolist()}
        for rack, name in enumerate(shape.racks)
    ]
    places = np.arange(len(racks))
    recirculation = np.linspace(5e-5, 13e-5, len(racks))[:, None] * 0.5 ** np.abs(places[:, None] - places)
    site = {"supply_c": shape.supply_c, "recirculation_k_per_w": recirculation.tolist(), "racks": racks}
    settings = {"format": 1, "start": START.to_pydatetime(), "slot_s": SLOT_S, "objective": shape.objective}
    return settings | {"node_types": types, "apps": apps, "sites": {"hall": site}}


def _jobs(shape: Shape, rng: np.random.Generator) -> pd.DataFrame:
    count, nodes = shape.jobs, len(shape.racks) * shape.rack_nodes
    odds = 0.55 ** np.arange(len(shape.widths))
    jobs = pd.DataFrame({"id": [f"j{job}" for job in range(count)], "app": rng.choice(list(PROFILE["apps"]), count)})
    jobs["nodes"] = rng.choice(shape.widths, count, p=odds / odds.sum())
    jobs["gpus_per_node"] = 4 if shape.gpus == 4 else rng.choice([1, 2, 4], count, p=[0.64, 0.32, 0.04])
    jobs["runtime_s"] = rng.lognormal(8.0 if shape.workflows else 8.9, 0.9, count).clip(SLOT_S, shape.longest_s).round()
    wide = rng.choice(count, shape.wide_jobs, replace=False)
    jobs.loc[wide, "nodes"] = rng.integers(nodes * 5 // 8, nodes + 1, len(wide))
    jobs.loc[wide, "runtime_s"] = rng.uniform(2 * HOUR_S, 5 * HOUR_S, len(wide)).round()
    gpu_s = (jobs["nodes"] * jobs["gpus_per_node"] * jobs["runtime_s"]).sum()
    jobs["release_s"] = np.sort(rng.uniform(0, gpu_s / (nodes * shape.gpus * shape.load), count)).round()
    jobs["after"] = ""
    for members in np.array_split(np.arange(count), shape.workflows) if shape.workflows else []:
        jobs.loc[members, "release_s"] = jobs["release_s"][members[0]]
        # A workflow is a row of layers of up to three jobs. Each waits for the whole layer before it.
        cuts = rng.choice([1, 2, 3], len(members), p=[0.6, 0.2, 0.2]).cumsum()
        layers = np.split(members, [*cuts[cuts < len(members) - 1], len(members) - 1])
        for before, layer in pairwise(layers):
            jobs.loc[layer, "after"] = " ".join(jobs["id"][before])
    return jobs


def _signals(shape: Shape, rng: np.random.Generator) -> pd.DataFrame:
    hours = np.arange(2 * MOST_SLOTS * SLOT_S // HOUR_S)
    # Power is dear in the morning and the evening, and cheap at noon.
    prices = 0.09 + 0.03 * np.cos((hours - 7) * np.pi / 6) + 0.03 * np.cos((hours - 23) * np.pi / 12)
    prices += rng.normal(0, 0.008, len(hours))
    if shape.is_spiky:
        prices = np.where(rng.random(len(hours)) < 0.07, rng.uniform(0.5, 1.5, len(hours)), 1.5 * prices - 0.07)
    else:
        prices += 0.08  # a grid fee
    signals = pd.DataFrame({"time": START + pd.to_timedelta(hours, "h"), "price_per_kwh": prices.round(5)})
    return signals.assign(power_cap_w=np.resize(DAILY_CAP_W, len(hours))) if shape.is_capped else signals


def _deadlines_s(shape: Shape, jobs: pd.DataFrame, finish_s: pd.Series, rng: np.random.Generator) -> np.ndarray:
    def uniform(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, len(jobs))

    runtime_s = jobs["runtime_s"]
    tight_s, loose_s = runtime_s * uniform(0.05, 0.5), runtime_s * uniform(0.5, 3) + uniform(0, 3 * HOUR_S)
    is_last = ~jobs["id"].isin(" ".join(jobs["after"]).split())
    by_kind = {
        "tight": finish_s + tight_s,
        "loose": finish_s + 2 * loose_s,
        "mixed": finish_s + np.where(uniform(0, 1) < 0.25, tight_s, loose_s),
        "none": finish_s * np.nan,
        "last": (finish_s + uniform(5 * HOUR_S, 12 * HOUR_S)).where(is_last),
        "ignoring load": jobs["release_s"] + 2 * SLOT_S + 1.1 * runtime_s + 0.7 * loose_s,
    }
    return np.ceil(by_kind[shape.deadlines].to_numpy())


class _Witness:
    """The cluster as the witness fills it. The arrays are by [node, slot]."""

    def __init__(self, shape: Shape, settings: dict[str, Any], signals: pd.DataFrame, rng: np.random.Generator) -> None:
        self.shape, self.settings, self.rng = shape, settings, rng
        site = settings["sites"]["hall"]
        self.types = np.repeat(shape.racks, shape.rack_nodes)
        self.names = np.array([f"{rack['name']}n{at + 1}" for rack in site["racks"] for at in range(shape.rack_nodes)])
        racks = np.repeat(np.arange(len(shape.racks)), shape.rack_nodes)
        self.warming_k_per_w = np.array(site["recirculation_k_per_w"])[racks][:, racks]
        offset_c, r_k_per_w = (
            np.concatenate([rack[key] for rack in site["racks"]])[:, None] for key in ("inlet_offset_c", "r_k_per_w")
        )
        self.inlet_c, self.die_k_per_w = shape.supply_c + offset_c, r_k_per_w + PROFILE["r_fast_k_per_w"]
        self.host_w, self.host_idle_w = (
            np.array([[settings["node_types"][name][key]] for name in self.types]) for key in ("host_w", "host_idle_w")
        )
        hourly_cap_w = signals["power_cap_w"] if shape.is_capped else np.full(len(signals), np.inf)
        self.cap_w = np.repeat(np.asarray(hourly_cap_w), HOUR_S // SLOT_S)
        self.free_gpus = np.full((len(racks), MOST_SLOTS), shape.gpus)
        self.gpus_w = self.free_gpus * float(PROFILE["gpu_idle_w"])
        self.hottest_w = np.full(self.gpus_w.shape, float(PROFILE["gpu_idle_w"]))

    def schedule(self, jobs: pd.DataFrame) -> pd.DataFrame:
        """Return a pulse for each job, with the instant at which its work is done."""
        pulses: dict[str, dict[str, Any]] = {}
        for job in jobs.itertuples():
            ready_s = max([job.release_s, *(pulses[parent]["end_s"] for parent in job.after.split())])
            level = self.rng.integers(PROFILE["clocks_mhz"].index(self.shape.least_mhz), len(PROFILE["clocks_mhz"]))
            starts = range(math.ceil(ready_s / SLOT_S), MOST_SLOTS)
            pulses[job.id] = next(filter(None, (self._place(job, start, level) for start in starts)))
        return pd.DataFrame(list(pulses.values()))

    def _place(self, job: Any, start: int, top_level: int) -> dict[str, Any] | None:
        """Run the job from `start` if there is room, at the highest clock up to `top_level` that keeps the limits."""
        for name in self.rng.permutation(list(self.settings["node_types"])):
            curve = self.settings["apps"][job.app][name]
            for level in range(top_level, 0, -1):
                run_s = job.runtime_s / curve["speed"][level]
                slots = slice(start, start + math.ceil(run_s / SLOT_S))
                free = np.flatnonzero(
                    (self.types == name) & (self.free_gpus[:, slots] >= job.gpus_per_node).all(axis=1)
                )
                if len(free) < job.nodes:
                    break
                nodes = self.rng.choice(free, job.nodes, replace=False)
                if self._take(nodes, slots, job.gpus_per_node, curve["gpu_w"][level]):
                    pulse = {"job": job.id, "nodes": ",".join(self.names[nodes]), "start_s": start * SLOT_S}
                    pulse |= {"end_s": slots.stop * SLOT_S, "clock_mhz": PROFILE["clocks_mhz"][level]}
                    return pulse | {"finish_s": start * SLOT_S + run_s}
        return None

    def _take(self, nodes: np.ndarray, slots: slice, gpus: int, gpu_w: float) -> bool:
        """Put this load on the nodes and return True, unless that would break the cap or the temperature limit."""
        free_gpus, gpus_w, hottest_w = (each[:, slots].copy() for each in (self.free_gpus, self.gpus_w, self.hottest_w))
        free_gpus[nodes] -= gpus
        gpus_w[nodes] += gpus * (gpu_w - PROFILE["gpu_idle_w"])
        hottest_w[nodes] = hottest_w[nodes].clip(gpu_w)
        node_w = gpus_w + np.where(free_gpus < self.shape.gpus, self.host_w, self.host_idle_w)
        die_c = self.inlet_c + self.warming_k_per_w @ node_w + self.die_k_per_w * hottest_w
        if die_c.max() > self.shape.limit_c - MARGIN_K or (node_w.sum(axis=0) > self.cap_w[slots]).any():
            return False
        self.free_gpus[:, slots], self.gpus_w[:, slots], self.hottest_w[:, slots] = free_gpus, gpus_w, hottest_w
        return True
