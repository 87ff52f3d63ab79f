"""`pulseplan replay`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import pulseplan
from pulseplan.cli.options import CampaignFile, ScheduleFile
from pulseplan.cli.terminal import say
from pulseplan.models.errors import InputError

NOT_VALID = 1
_MOST_VIOLATIONS = 20


def replay_file(campaign: "pulseplan.Campaign", path: Path) -> "pulseplan.Replay":
    schedule = pulseplan.read_schedule(path)
    try:
        return pulseplan.replay(campaign, schedule)
    except InputError as error:  # an unknown job or node
        raise InputError(f"{path}: {error}") from None


def replay(
    campaign_file: CampaignFile,
    schedule_file: ScheduleFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures and every violation as JSON.")] = False,
) -> None:
    """Check a schedule against every hard rule, and measure it. Exits with 1 if it is not valid."""
    from pulseplan.cli.summaries import describe_replay

    replayed = replay_file(pulseplan.load(campaign_file), schedule_file)
    violations = replayed.violations
    if as_json:
        say(json.dumps(replayed.to_dict() | {"violations": [asdict(each) for each in violations]}, allow_nan=False))
    elif replayed.valid:
        say(f"The schedule is valid.\n{describe_replay(replayed)}")
    else:
        lines = [f"The schedule is not valid: {len(violations):,} violation{'s' * (len(violations) > 1)}."]
        lines += [f"  {violation.rule}: {violation.message}" for violation in violations[:_MOST_VIOLATIONS]]
        if len(violations) > _MOST_VIOLATIONS:
            lines.append(f"  and {len(violations) - _MOST_VIOLATIONS:,} more; --json lists them all")
        say("\n".join(lines))  # at once, so that `| head` does not break the pipe
    if not replayed.valid:
        raise typer.Exit(NOT_VALID)
