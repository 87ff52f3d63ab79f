"""What stands beside a saving, in words: the waits that buy it, and what it leaves out."""

from collections.abc import Mapping

from pulseplan.models.campaign import Campaign
from pulseplan.models.held_rates import held_rates
from pulseplan.models.replay import Replay
from pulseplan.models.replay.footprint import footprint_of
from pulseplan.models.summary import Baseline, saving
from pulseplan.reports.wording import UNITS, amount, duration, instant


def describe_waits(figures: Replay | Baseline) -> str:
    if figures.mean_wait_s is None or figures.max_wait_s is None:
        return "n/a"
    if not figures.max_wait_s:
        return "0 s"
    return f"{duration(figures.mean_wait_s)} on average and {duration(figures.max_wait_s)} at most"


def describe_left_out(campaign: Campaign, replay: Replay, baselines: Mapping[str, Baseline]) -> dict[str, str]:
    """By title, a paragraph for each part of a valid plan's value that its savings do not count."""
    if not replay.valid:
        return {}
    notes = {
        "Idle nodes": _describe_idle_nodes(campaign, replay),
        "Hours without figures": _describe_unknown_hours(campaign, replay, baselines),
    }
    return {title: note for title, note in notes.items() if note}


def _describe_idle_nodes(campaign: Campaign, replay: Replay) -> str:
    spared, unit = footprint_of(replay, []).idle_saving, UNITS[campaign.objective]
    if not spared:
        return ""
    return (
        f"The planned supply air {'saves' if spared > 0 else 'adds'} {amount(abs(spared))}{unit} in cooling the idle "
        f"nodes over the {duration(campaign.horizon_s)} of the horizon. The value includes that. The savings leave it "
        f"out, and compare what the jobs add: {amount(replay.value + spared)}{unit} in this plan."
    )


def _describe_unknown_hours(campaign: Campaign, replay: Replay, baselines: Mapping[str, Baseline]) -> str:
    held = held_rates(campaign)
    if not held:
        return ""
    sentences = []
    for rate, kwh in zip(held, footprint_of(replay, held).unknown_job_kwh, strict=True):
        site, end = campaign.cluster.sites[rate.site].name, instant(campaign, rate.first_slot * campaign.slot_s)
        sentences.append(f"The figures for {rate.signal} in {site} end at {end}.")
        if kwh:
            sentences.append(f"The jobs use {amount(kwh)} kWh there after that, valued at the last figure.")
        else:
            sentences.append("No job runs there after that.")
    left_out = [
        f"{'a loss of ' * (saved.without_figures < 0)}{amount(abs(saved.without_figures))}{UNITS[campaign.objective]} "
        f"against the {name.replace('_', ' ')}"
        for name, baseline in baselines.items()
        if (saved := saving(replay, baseline)) and saved.without_figures
    ]
    omission = f", so the savings leave out {' and '.join(left_out)}" if left_out else ""
    sentences.append(f"Later hours earn no saving{omission}.")
    sentences.append("The lower bound takes them at the last figure, which can widen the gap.")
    return " ".join(sentences)
