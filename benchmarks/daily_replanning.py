"""Replan a campaign each day with only the next day's prices known, and compare with knowing them all.

    uv run python benchmarks/daily_replanning.py [CAMPAIGN] [--time-limit S] [--replan-time-limit S] [--min-gain SHARE]

The prices of a day become known at the start of the day before. Later ones are the typical week, or at first the
typical day, of those known so far. Every plan is charged at the true prices, by one replay of all that ran.
The plan that knows all prices gets as much time as the first plan and the replans together.
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

import pulseplan as pp
from pulseplan.data.signals.forecast import forecast
from pulseplan.models.signal import Signal
from pulseplan.tracking.replanning import MIN_GAIN
from pulseplan.tracking.updates import with_sites

from reference_campaigns import CAMPAIGNS

DAY_S = 86_400


def expected_prices(campaign: pp.Campaign, day: int) -> pd.DataFrame:
    [site] = campaign.cluster.sites
    times_s = campaign.slot_starts_s[: round((day + 2) * DAY_S / campaign.slot_s)]
    known = pd.Series(site.price_per_kwh.at(times_s), campaign.start + pd.to_timedelta(times_s, unit="s"))
    ahead = forecast(known, pd.Timestamp(campaign.start) + pd.Timedelta(seconds=campaign.horizon_s), None, "prices")
    return pd.concat([known, ahead]).rename_axis("time").rename("price_per_kwh").reset_index()


def as_schedule(campaign: pp.Campaign, parts: list[pd.DataFrame]) -> pp.Schedule:
    pulses = pd.concat(parts)
    start_s, end_s = ((pulses[edge] - campaign.start).dt.total_seconds() for edge in ("start", "end"))
    end_s = np.ceil((end_s - 1e-3) / campaign.slot_s) * campaign.slot_s
    return pp.Schedule.from_frame(pulses.assign(start_s=start_s, end_s=end_s))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("campaign", nargs="?", default="kth-1000")
    parser.add_argument("--time-limit", type=float, default=30, metavar="S", help="for a first plan")
    parser.add_argument("--replan-time-limit", type=float, default=3, metavar="S")
    parser.add_argument("--min-gain", type=float, default=MIN_GAIN, metavar="SHARE")
    options = parser.parse_args()
    if not CAMPAIGNS.is_dir():
        print(f"Skipped: {CAMPAIGNS} is absent; set PULSEPLAN_SHARED.")
        return
    warnings.simplefilter("ignore", pp.PulseplanWarning)
    campaign = pp.load(CAMPAIGNS / options.campaign)
    pp.plan(campaign, iterations=1)  # fills the cache of compiled code
    blind = pp.plan(replace(campaign, objective="energy"), time_limit=options.time_limit)

    prices = expected_prices(campaign, 0)
    guess = Signal((prices["time"] - campaign.start).dt.total_seconds().to_numpy(), prices["price_per_kwh"].to_numpy())
    first = latest = pp.plan(
        with_sites(campaign, [replace(campaign.cluster.sites[0], price_per_kwh=guess)]), time_limit=options.time_limit
    )
    parts, moved = [], []
    while latest.replay.makespan_s > DAY_S:
        news = {"signals": expected_prices(campaign, len(parts) + 1), "min_gain": options.min_gain}
        new = pp.replan(latest.campaign, latest.schedule, DAY_S, time_limit=options.replan_time_limit, **news)
        latest = new.result
        parts.append(new.past)
        moved.append(int((new.changes["change"] == "moved").sum()))

    foresight = pp.plan(campaign, time_limit=options.time_limit + len(parts) * options.replan_time_limit)
    top = foresight.baselines["top_clock"].value
    replays = {
        "All prices known": foresight.replay,
        "Replanned daily": pp.replay(campaign, as_schedule(campaign, [*parts, latest.replay.pulses])),
        "Planned once on the first forecast": pp.replay(campaign, first.schedule),
        "Planned for least energy": pp.replay(campaign, blind.schedule),
    }
    blind_value = replays["Planned for least energy"].value
    print("| Plan | Cost | Late | Valid | Saving kept, over the top clock | Over least energy |\n" + "| --- " * 6 + "|")
    for name, each in replays.items():
        kept = (f"{(base - each.value) / (base - foresight.value):.1%}" for base in (top, blind_value))
        print(
            f"| {name} | {each.value:.1f} | {each.late_jobs} | {'yes' if each.valid else 'NO'} | {' | '.join(kept)} |"
        )
    print(f"\n{len(moved)} replans moved a median of {np.median(moved):.0f} jobs each, and at most {max(moved)}.")


if __name__ == "__main__":
    main()
