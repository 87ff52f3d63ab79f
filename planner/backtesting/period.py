"""Choose the period that a backtest covers, and set up its campaign, as yet without jobs.

The backtest takes the jobs that run between the campaign's `start` and its `horizon_s`. Where a campaign file leaves
those out, they follow from the history. The horizon is then moved out until every job's deadline lies inside it.
"""

import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from pulseplan.backtesting.log import Log, note_on
from pulseplan.data.campaigns.loading import build_without_jobs, checked_settings, read_settings, read_signal_files
from pulseplan.data.campaigns.sites import NEEDED_BY
from pulseplan.data.campaigns.times import check_given_horizon, start_in_utc
from pulseplan.data.profiles.reading import bundled_profiles
from pulseplan.data.tables.zones import zone_named
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.held_rates import known_until_s
from pulseplan.models.limits import MAX_SLOTS
from pulseplan.reports.wording import duration

_EPOCH = datetime.fromtimestamp(0, UTC)


class Period(NamedTuple):
    """A campaign without jobs, and the history's runs on its clock."""

    campaign: Campaign
    runs: pd.DataFrame  # those that the backtest covers, of which some may have begun before time 0
    earlier: pd.DataFrame  # those that had ended by time 0
    notes: list[str]


class CampaignSource:
    """A loaded campaign, or a campaign file that may lack its jobs, start and horizon.

    Attributes:
        zone: The zone of the history's local times: `timezone` if it is given, or else the campaign's, if it has one.
        assumptions: A sentence for each node type of a file that has a bundled profile.
    """

    def __init__(self, campaign: Campaign | str | Path, timezone: str | None) -> None:
        self.zone: tzinfo | None = zone_named(timezone) if timezone else None
        self._loaded = campaign if isinstance(campaign, Campaign) else None
        self._start: datetime | None = None
        self.assumptions: list[str] = []
        if isinstance(campaign, Campaign):
            self._start, self._horizon_s, self._slot_s = campaign.start, campaign.horizon_s, campaign.slot_s
            self._signals_from_s = -math.inf
            self.zone = self.zone or (campaign.zone if campaign.timezone or campaign.utc_offset_s else None)
            return
        self._keys, self._origin = read_settings(campaign)
        if timezone:
            self._keys.setdefault("timezone", timezone)
        settings = checked_settings({"start": _EPOCH} | self._keys, self._origin)
        start = start_in_utc(settings, self._origin)
        if settings.horizon_s is not None:
            check_given_horizon(settings.horizon_s, settings.slot_s, self._origin)
        self._start = start if "start" in self._keys else None
        self._horizon_s, self._slot_s = settings.horizon_s or math.inf, settings.slot_s
        firsts_s = [signal.times_s[0] for site in read_signal_files(settings, self._origin) for signal in site.values()]
        self._signals_from_s = start.timestamp() + max(firsts_s, default=-math.inf)
        self.assumptions = [
            f"Node type {name} has the bundled profile {each.profile}, whose speeds and watts were not measured here."
            for name, each in settings.node_types.items()
            if each.profile and each.profile.casefold() in bundled_profiles()
        ]
        if not self.zone and settings.timezone:
            self.zone = zone_named(settings.timezone)
        elif not self.zone and settings.start.utcoffset():
            self.zone = settings.start.tzinfo

    def period_of(self, log: Log, max_delay_s: float, path: Path) -> Period:
        """Put the runs of the history in the file `path` on the campaign's clock, and choose those to backtest."""
        start, until_s, zero_s, notes = self._window(log, path)
        runs = log.runs.assign(
            **{name: (log.runs[name] - zero_s).round(6) for name in ("submit_s", "start_s", "end_s")}
        )
        is_earlier, is_later = runs["start_s"] + runs["runtime_s"] <= 0, runs["start_s"] >= until_s
        inside = runs[~is_earlier & ~is_later]
        if not (inside["start_s"] >= 0).any():
            raise InputError(
                f"{path}: no job starts in the campaign's period, from {start:%Y-%m-%d %H:%M %Z}, since {_span(log)}; "
                "change the campaign's `start` and `horizon_s`, or leave them out"
            )
        notes += note_on(runs[is_earlier], "from before the start, used only to predict run times")
        notes += note_on(inside[inside["start_s"] < 0], "under way at the start, counted from then on and not planned")
        notes += note_on(runs[is_later], "from after the campaign's horizon, left out")
        last_s = max(inside["end_s"].max() + max_delay_s, until_s if until_s < math.inf else 0)
        if (slots := math.ceil(round(last_s / self._slot_s, 9))) > MAX_SLOTS:
            raise InputError(
                f"{path}: the history and the allowed delay take {slots:,} slots, past the limit of {MAX_SLOTS:,}; "
                "shorten them, or lengthen the campaign's `slot_s`"
            )
        campaign = self._campaign(start, slots * self._slot_s)
        _refuse_stale_rates(campaign, inside["start_s"].min(), log, path)
        return Period(campaign, inside, runs[is_earlier & (runs["end_s"] <= 0)], notes)

    def _window(self, log: Log, path: Path) -> tuple[datetime, float, float, list[str]]:
        """Return the start, how long after it jobs are taken, the start on the history's clock, and notes."""
        first_s, last_s = float(log.runs["start_s"].min()), float(log.runs["start_s"].max())
        if not log.dated:
            if self._start is None:
                raise InputError(f"{path}: its times have no dates; give the campaign a `start`, from which they count")
            if first_s < self._horizon_s:
                note = f"Times without dates count from the start, so the first job comes after {duration(first_s)}."
                return self._start, self._horizon_s, 0.0, [note]
            return self._start, self._horizon_s, first_s, ["The history has no dates. Its first job is at the start."]
        if self._start and (self._loaded or self._start.timestamp() <= last_s):
            return self._start, self._horizon_s, self._start.timestamp(), []
        # A file that is kept for planning starts in the future, and then its period says nothing about the history.
        notes = ["The campaign starts after the history, so the period is the history's own."] if self._start else []
        start = (_EPOCH + timedelta(seconds=first_s)).astimezone(self.zone or UTC)
        start_s = start.replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
        if self._signals_from_s > last_s:
            begin = _EPOCH + timedelta(seconds=self._signals_from_s)
            raise InputError(f"{path}: {_span(log)}, but the signals begin on {begin:%Y-%m-%d}; give some of that time")
        if self._signals_from_s > start_s:
            start_s = self._signals_from_s
            notes += ["The period begins with the signals, which is after the first job."] if start_s > first_s else []
        start = (_EPOCH + timedelta(seconds=start_s)).astimezone(self.zone or UTC)
        return start, math.inf if self._start else self._horizon_s, start_s, notes

    def _campaign(self, start: datetime, horizon_s: float) -> Campaign:
        if self._loaded:
            return replace(self._loaded, horizon_s=horizon_s)
        own_start = {} if start is self._start else {"start": start}
        return build_without_jobs(self._keys | own_start | {"horizon_s": horizon_s}, self._origin)


def _refuse_stale_rates(campaign: Campaign, first_start_s: float, log: Log, path: Path) -> None:
    """Refuse prices or carbon intensities that end before the first job, as those of another year do."""
    name = NEEDED_BY.get(campaign.objective)
    rates = [getattr(site, name) for site in campaign.cluster.sites] if name else []
    if (until_s := min(map(known_until_s, rates), default=math.inf)) <= first_start_s:
        end = campaign.start + timedelta(seconds=until_s)
        raise InputError(f"{path}: {_span(log)}, but {name} ends on {end:%Y-%m-%d}; give signals of that time")


def _span(log: Log) -> str:
    """Say when the history's jobs start."""
    first_s, last_s = log.runs["start_s"].min(), log.runs["start_s"].max()
    if not log.dated:
        return f"its jobs start from second {first_s:,.0f} to {last_s:,.0f}"
    first, last = (_EPOCH + timedelta(seconds=each) for each in (first_s, last_s))
    return f"its jobs start from {first:%Y-%m-%d} to {last:%Y-%m-%d}"
