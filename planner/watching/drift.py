"""Detecting where jobs, nodes and signals have drifted from a plan. Each finding is a sentence."""

import math
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from pulseplan.models import hostlist
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import PulseplanWarning
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.signal import Signal
from pulseplan.models.tariffs import slot_kwh_per_w, weighted_price
from pulseplan.reports.wording import duration
from pulseplan.tracking.course import Course
from pulseplan.tracking.news import with_sites
from pulseplan.tracking.outcomes import Outcome
from pulseplan.tracking.remainder import attempt_of, earlier_work_s


def of_jobs(
    campaign: Campaign, courses: list[Course], outcomes: Mapping[int, Outcome], now_s: float, most_s: float
) -> Iterator[str]:
    """Yield a finding for each job that failed or was cancelled, or is more than `most_s` off its plan."""
    earlier_s = earlier_work_s(campaign.jobs)
    for job, course in enumerate(courses):
        outcome, name = outcomes.get(job, Outcome("waiting")), f"job {campaign.jobs.ids[job]}"
        if outcome.state == "waiting":
            if now_s - course.start_s > most_s:
                yield f"{name} should have started {duration(now_s - course.start_s)} ago"
        elif outcome.state not in ("running", "finished"):
            yield f"{name} {'was cancelled' if outcome.state == 'cancelled' else outcome.state.replace('_', ' ')}"
        else:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", PulseplanWarning)  # a replan says what it assumes
                attempt = attempt_of(campaign, job, course, outcome, earlier_s[job], now_s)
            if attempt and abs(off_s := attempt.end_s - course.finish_s) > most_s:
                verb = "ended" if outcome.state == "finished" else "will end about"
                yield f"{name} {verb} {duration(abs(off_s))} {'late' if off_s > 0 else 'early'}"


def of_nodes(courses: list[Course], outcomes: Mapping[int, Outcome], down: Collection[str]) -> Iterator[str]:
    """Yield a finding if waiting jobs are planned on nodes that are down."""
    waiting = [course for job, course in enumerate(courses) if outcomes.get(job, Outcome("waiting")).state == "waiting"]
    if needed := sorted({node for course in waiting for node in course.nodes}.intersection(down)):
        yield f"jobs are planned on {hostlist.fold(needed)}, which takes none"


def with_measured_air(campaign: Campaign, supplies_c: Mapping[int, float], now_s: float, least_k: float) -> Campaign:
    """Return the campaign with its supply temperatures corrected by the measured ones, which are given by site.

    A supply that is off by more than `least_k` is taken to stay off by as much.
    """
    sites, from_s = list(campaign.cluster.sites), max(math.floor(now_s / campaign.slot_s), 0) * campaign.slot_s
    for index, measured_c in supplies_c.items():
        planned = sites[index].supply_c
        if abs(off_k := measured_c - planned.at(np.array([from_s]))[0]) > least_k:
            times_s = np.union1d(planned.times_s, [from_s])
            sites[index] = replace(
                sites[index], supply_c=Signal(times_s, planned.given_at(times_s) + off_k * (times_s >= from_s))
            )
    return with_sites(campaign, sites)


def of_signals(
    old: Campaign, new: Campaign, now_s: float, until_s: float, most_share: float, most_k: float
) -> Iterator[str]:
    """Yield the changes in each site's signals between `now_s` and `until_s`, when the plan's work ends.

    They are supply air that is off by more than `most_k`, a lower power cap, and prices that have changed by more than
    `most_share`.
    """
    is_ahead = (old.slot_starts_s + old.slot_s > now_s) & (old.slot_starts_s < until_s)
    times_s = old.slot_starts_s[is_ahead]
    if not len(times_s):
        return
    for was, now in zip(old.cluster.sites, new.cluster.sites, strict=True):
        if (off_k := np.abs(now.supply_c.at(times_s) - was.supply_c.at(times_s)).max()) > most_k:
            yield f"the supply air of {now.name} is up to {off_k:.1f} K off"
        if (now.power_cap_w.at(times_s) < was.power_cap_w.at(times_s) - TOLERANCE).any():
            yield f"the power cap of {now.name} is lower"
        before, after = ((weighted_price(old, site) * slot_kwh_per_w(old, site))[is_ahead] for site in (was, now))
        change, total = np.abs(after - before).sum(), np.abs(before).sum()
        if change > most_share * total:
            yield f"the prices of {now.name} have changed" + (f" by {change / total:.0%}" if total else "")
