"""A campaign and histories that are small enough to work a backtest out by hand.

A node idles at 120 W. A job on a whole node adds 580 W at 1000 MHz, and 200 W for twice as long at 500 MHz. Cooling
adds a quarter. Power costs 0.3 until 06:00 on the first day, and 0.1 from then on.
"""

from pathlib import Path

import pandas as pd

CAMPAIGN = """
format = 1
slot_s = 900
objective = "cost"
timezone = "Europe/Berlin"
{keys}
[node_types.small]
gpus = 2
clocks_mhz = [500, 1000]
gpu_idle_w = 10
host_w = 200
host_idle_w = 100
r_fast_k_per_w = 0.01
r_k_per_w = 0.01
tau_s = 45
limit_c = 85
[apps.solver.small]
speed = [0.5, 1]
gpu_w = [60, 250]
[sites.hall]
supply_c = 20
cop = 4
signals = "signals.csv"
[[sites.hall.racks]]
name = "r"
type = "small"
nodes = "n[1-{nodes}]"
"""
MIDNIGHT = pd.Timestamp("2025-01-06")  # a Monday
START = "start = 2025-01-06T00:00:00+01:00"


def write_campaign(folder, keys="", nodes=2, more=""):
    path = Path(folder, "campaign.toml")
    path.write_text(CAMPAIGN.format(keys=keys, nodes=nodes) + more)
    times = pd.date_range(MIDNIGHT, periods=240, freq="h", tz="Europe/Berlin")
    signals = {"time": times, "price_per_kwh": [0.3] * 6 + [0.1] * 234, "carbon_g_per_kwh": 400}
    pd.DataFrame(signals).to_csv(path.with_name("signals.csv"), index=False)
    return path


def write_history(folder, *jobs):
    """Each job is its start and end in hours from the first midnight, and perhaps a dict of other sacct fields."""

    def stamp(hours):
        return hours if isinstance(hours, str) else (MIDNIGHT + pd.Timedelta(seconds=round(hours * 3600))).isoformat()

    rows = []
    for number, (start, end, *fields) in enumerate(jobs, start=1):
        row = {"JobID": number, "User": "ann", "Submit": start, "Start": start, "End": end, "NNodes": 1}
        row |= {"Timelimit": "08:00:00"} | dict(*fields)
        rows.append(row | {name: stamp(row[name]) for name in ("Submit", "Start", "End")})
    path = Path(folder, "history.txt")
    pd.DataFrame(rows, dtype=object).to_csv(path, sep="|", index=False)
    return path
