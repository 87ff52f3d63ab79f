"""`pp.front` against the exact makespan and cost fronts of tou-parallel, by hypervolume.

    uv run python benchmarks/fronts.py [INSTANCE ...] [--time-limit S] [--points N]

By default it takes every third instance. PULSEPLAN_SHARED names the folder of the reference data (default: ../shared).
"""

import argparse
import time
from statistics import mean

import numpy as np
import pandas as pd
from pymoo.indicators.hv import HV

import pulseplan as pp
from pulseplan.fronts import DEFAULT_POINTS

from public_cases import SLOT_S, read_time_of_use
from public_sets import FOLDER, print_header, print_row

BEYOND = 1.1  # the reference point, where the exact front spans 0 to 1


def share_of_hypervolume(found: np.ndarray, exact: np.ndarray) -> float:
    least, span = exact.min(axis=0), np.ptp(exact, axis=0).clip(1)
    volume = HV(ref_point=np.full(2, BEYOND))
    return volume((found - least) / span) / volume((exact - least) / span)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("instances", nargs="*", type=int)
    parser.add_argument("--time-limit", type=float, default=60)
    parser.add_argument("--points", type=int, default=DEFAULT_POINTS)
    options, folder = parser.parse_args(), FOLDER / "tou-parallel"
    if not folder.is_dir():
        print(f"Skipped: {folder} is absent; set PULSEPLAN_SHARED.")
        return
    fronts = pd.read_csv(folder / "fronts.csv").set_index("instance")
    print_header("Instance", "Jobs", "Exact points", "Points", "Hypervolume", "Time")
    shares = []
    for instance in options.instances or fronts.index.unique()[1::3]:
        exact = fronts.loc[[instance]].to_numpy(float)
        slots = len(read_time_of_use(folder, str(instance), 0).prices)
        campaign = read_time_of_use(folder, str(instance), slots).campaign()
        if not shares:
            pp.front(campaign, iterations=1, points=2)  # fills the cache of compiled code
        began_s = time.monotonic()
        front = pp.front(campaign, ("makespan", "cost"), points=options.points, time_limit=options.time_limit)
        table = front.to_frame()
        shares.append(share_of_hypervolume(table[["makespan_s", "cost"]].to_numpy() / [SLOT_S, 1], exact))
        elapsed = f"{time.monotonic() - began_s:.0f} s"
        print_row(instance, len(campaign.jobs), len(exact), len(table), f"{shares[-1]:.2%}", elapsed)
    print(f"\nMean {mean(shares):.2%}, least {min(shares):.2%}; the target is 99%.")


if __name__ == "__main__":
    main()
