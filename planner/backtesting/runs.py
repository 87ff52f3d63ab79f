"""Play a history through time, first come, first served."""

import numpy as np
import pandas as pd

from pulseplan.backtesting.history import History
from pulseplan.models import hostlist
from pulseplan.models.arrays import Bools
from pulseplan.solvers.runtime.interface import ProgressCallback


def run_online(
    history: History, opted_in: Bools, *, iterations: int | None, seed: int, progress: ProgressCallback
) -> pd.DataFrame:
    """Return the pulses at a middling clock."""
    clocks_mhz = history.campaign.clocks_mhz
    return run_fixed_clock(history, opted_in, clocks_mhz[len(clocks_mhz) // 2])


def run_fixed_clock(history: History, opted_in: Bools, clock_mhz: float) -> pd.DataFrame:
    """Return the pulses of the jobs on whole nodes in order of arrival, with those that opted in at one clock."""
    jobs, cluster = history.campaign.jobs, history.campaign.cluster
    kind, pool = cluster.node_types[0], next(iter(cluster.pools.values()))
    free_s, rows = np.zeros(len(pool)), []
    for job, name in enumerate(jobs.ids):
        level = kind.level_of(clock_mhz if opted_in[job] else 1e9)
        nodes = np.sort(np.argsort(free_s, kind="stable")[: jobs.nodes[job]])
        start_s = max(free_s[nodes].max(), jobs.release_s[job])
        free_s[nodes] = end_s = (
            start_s + jobs.runtime_s[job] / history.campaign.apps[jobs.app[job]][kind.name].speed[level]
        )
        hosts = hostlist.fold(cluster.nodes.names[node] for node in pool[nodes])
        rows.append((name, hosts, start_s, end_s, kind.clocks_mhz[level]))
    return pd.DataFrame(rows, columns=["job", "nodes", "start_s", "end_s", "clock_mhz"])
