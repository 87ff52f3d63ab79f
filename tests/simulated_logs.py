"""Telemetry from an ODE solver."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

TRUE = (0.03, 0.07, 45.0)


@cache
def simulated(figures=TRUE, air_c=24.0, seed=0, levels=20):
    """Readings each second of a load that changes every 90 s, with noise, in whole degrees."""
    rng, (r_fast, r, tau_s) = np.random.default_rng(seed), figures
    sink_c, rows = air_c + 60 * r, []
    for level, power_w in enumerate(rng.choice([60.0, 200, 400], levels)):
        times_s = 90 * level + np.arange(91.0)
        solved = solve_ivp(
            lambda _, s, w=power_w: (air_c + r * w - s) / tau_s, times_s[[0, -1]], [sink_c], t_eval=times_s, rtol=1e-8
        )
        sink_c = solved.y[0, -1]
        rows += [
            (time_s, each + r_fast * power_w, power_w)
            for time_s, each in zip(times_s[1:], solved.y[0, 1:], strict=True)
        ]
    time_s, die_c, power_w = np.transpose(rows)
    return pd.DataFrame(
        {
            "timestamp": pd.Timestamp("2025-03-13 23:50") + pd.to_timedelta(time_s + 0.25, unit="s"),
            "temperature": np.rint(die_c + rng.normal(0, 0.4, len(rows))).astype(int),
            "power": (power_w + rng.normal(0, 3, len(rows))).round(2),
        }
    )
