"""The size of the report, and the time to build it.

    uv run python benchmarks/report.py [--campaigns NAME ...] [--time-limit S] [--seed N]

The time limit is for the plan that it shows. The targets, for kth-10000, are 10 MB and 30 s.
"""

import time

from command_line import run_parts

import pulseplan as pp
from pulseplan.outputs import render_page

from reference_campaigns import CAMPAIGNS


def page(options):
    for name in options.campaigns:
        result = pp.plan(pp.load(CAMPAIGNS / name), time_limit=options.time_limit, seed=options.seed)
        began_s = time.monotonic()
        size_mb = len(render_page(result).encode()) / 1e6
        print(f"{name}: {len(result.replay.pulses):,} pulses, {size_mb:.1f} MB in {time.monotonic() - began_s:.1f} s")


if __name__ == "__main__":
    run_parts(__doc__, {"page": page}, ["kth-10000"], 120)
