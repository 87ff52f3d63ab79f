"""Two linked sites with round figures, on the node type and the app of `plain_campaign`.

Power costs 0.4 at home and 0.1 in the north, and the link moves 3,600 GB in an hour.
"""

import pandas as pd

import pulseplan as pp

from plain_campaign import HOUR_S, START


def linked_campaign(jobs, *, slots=8, node_type=None, curve=None, home=None, north=None, **settings):
    """`n1` and `n2` are at home, and `n3` and `n4` in the north."""
    figures = {"gpus": 1, "clocks_mhz": [700, 1400], "gpu_idle_w": 0, "host_w": 0, "host_idle_w": 0}
    figures |= {"r_fast_k_per_w": 0.03, "r_k_per_w": 0.07, "tau_s": 60, "limit_c": 80}

    def site(nodes, own):
        return {"supply_c": 20, "cop": float("inf"), "racks": [{"name": "r1", "type": "box", "nodes": nodes}]} | own

    settings = {"format": 1, "start": START, "slot_s": HOUR_S, "objective": "cost"} | settings
    settings |= {
        "horizon_s": slots * settings["slot_s"],
        "node_types": {"box": figures | (node_type or {})},
        "apps": {"sim": {"box": curve or {"speed": [0.5, 1.0], "gpu_w": [100, 300]}}},
        "sites": {"home": site("n[1-2]", home or {}), "north": site("n[3-4]", north or {})},
        "links": [{"sites": ["home", "north"], "bandwidth_gb_per_s": 1}],
    }
    prices = {"home": 0.4, "north": 0.1}
    times = pd.date_range(settings["start"], periods=slots, freq=pd.Timedelta(seconds=settings["slot_s"]))
    signals = {name: pd.DataFrame({"time": times, "price_per_kwh": price}) for name, price in prices.items()}
    return pp.build_campaign(settings, jobs=pd.DataFrame(jobs), signals=signals)


def to_north(*rows):
    """A table of transfers from home. Each row is a job, a start and an end in hours, and gigabytes."""
    cells = [(job, "home", "north", start_h * HOUR_S, end_h * HOUR_S, size_gb) for job, start_h, end_h, size_gb in rows]
    return pd.DataFrame(cells, columns=["job", "from_site", "to_site", "start_s", "end_s", "size_gb"])
