"""The command line of a benchmark that has several parts."""

import argparse
from collections.abc import Callable

import pulseplan as pp

from reference_campaigns import CAMPAIGNS


def run_parts(
    description: str, parts: dict[str, Callable[[argparse.Namespace], None]], campaigns: list[str], time_limit_s: float
) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--campaigns", nargs="+", default=campaigns, metavar="NAME")
    parser.add_argument("--time-limit", type=float, default=time_limit_s, metavar="S")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    if not CAMPAIGNS.is_dir():
        print(f"Skipped: {CAMPAIGNS} is absent; set PULSEPLAN_SHARED.")
        return
    for solver in ("auto", "ga-serial"):  # fills the cache of compiled code
        pp.plan(pp.load(CAMPAIGNS / "kth-200"), solver, iterations=1)
    for part in options.parts or parts:
        parts[part](options)
