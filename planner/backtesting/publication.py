"""The prices and carbon intensities that a site knew at an instant of its history.

A day-ahead market has published the next day's prices by 14:00, in the campaign's time zone. A carbon intensity is
known from the time of its row. Everything else, such as a power cap, is taken to be known in advance.
"""

from dataclasses import replace
from datetime import datetime, time, timedelta

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.signal import Signal
from pulseplan.models.tariffs import rate_weights

PUBLISHED_BY = time(14)
_CARBON_EVERY_S = 3600.0  # how often the site fetches them


def as_known_at(campaign: Campaign, now_s: float) -> tuple[Campaign, float]:
    """Return the campaign without its jobs and its unpublished rates, and the time at which more is published."""
    now = (campaign.start + timedelta(seconds=now_s)).astimezone(campaign.zone)
    next_day = now.date() + timedelta(days=now.time() >= PUBLISHED_BY)  # of the next publication

    def seconds(days_later: int, time_of_day: time) -> float:
        local = datetime.combine(next_day + timedelta(days=days_later), time_of_day, campaign.zone)
        return (local - campaign.start).total_seconds()

    sites = tuple(
        replace(
            site,
            price_per_kwh=_published(site.price_per_kwh, seconds(1, time(0))),
            carbon_g_per_kwh=_before(site.carbon_g_per_kwh, np.nextafter(now_s, np.inf)),
        )
        for site in campaign.cluster.sites
    )
    next_s = seconds(0, PUBLISHED_BY)
    if "carbon_g_per_kwh" in rate_weights(campaign):
        next_s = min(next_s, (now_s // _CARBON_EVERY_S + 1) * _CARBON_EVERY_S)
    return replace(campaign, jobs=campaign.jobs.select([]), cluster=replace(campaign.cluster, sites=sites)), next_s


def _published(prices: Signal | None, until_s: float) -> Signal | None:
    """Return the prices up to a time, with rows that end at that time unless the prices themselves end earlier.

    A tariff may have a row only where its price changes. Its last known row would then seem to be as short as the
    others, and a forecast would take the place of published prices.
    """
    known = _before(prices, until_s)
    if prices is None or known is None or prices.times_s[-1] < until_s:
        return known
    times_s = np.union1d(known.times_s, np.maximum(until_s - np.array([7200.0, 3600.0]), known.times_s[0]))
    return Signal(times_s, known.given_at(times_s))


def _before(signal: Signal | None, until_s: float) -> Signal | None:
    """Return the rows of a signal that begin before a time."""
    if signal is None:
        return None
    count = max(int(signal.times_s.searchsorted(until_s)), 1)
    return Signal(signal.times_s[:count], signal.values[:count])
