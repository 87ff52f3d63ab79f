"""The command `pulseplan watch`, which replans a submitted plan when it drifts, and takes in jobs that opt in."""

import shlex
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

import pulseplan
from pulseplan.cli import options
from pulseplan.cli.import_cluster import BusyGpuW, Ours
from pulseplan.cli.replay import NOT_VALID, replay_file
from pulseplan.cli.terminal import say
from pulseplan.models.errors import InputError

if TYPE_CHECKING:
    from pulseplan.watching.rounds import Round

_MOST_NAMED = 8


class _Look(NamedTuple):
    """One of the two things that `watch` may look at: how to run a round on it, and how to print that."""

    run: Callable[[], "Round"]
    show: Callable[["Round"], None]

    def take(self) -> str:
        """Run a round and print it, and return its outcome."""
        self.show(found := self.run())
        return found.outcome


def watch(
    campaign_file: options.CampaignFile,
    submitted: Annotated[
        Path,
        typer.Option(metavar="DIR", help="The folder that was first submitted, or one for the jobs that are taken in."),
    ],
    schedule_file: Annotated[
        Path | None, typer.Argument(metavar="[SCHEDULE]", help="The submitted plan, if there is one.", readable=False)
    ] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Change the queue, not only say what would be done.")] = False,
    every: Annotated[
        float | None, typer.Option(metavar="S", help="Keep looking, so often, until all has ended.")
    ] = None,
    take_in: Annotated[
        str | None,
        typer.Option(metavar="DELAY", help="Steer the jobs that opt in, each to end at most so much later, like 12h."),
    ] = None,
    history: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Ended jobs, to predict their run times. Default: ask sacct.")
    ] = None,
    app: Annotated[str | None, typer.Option(metavar="NAME", help="Of a job that opts in and names none.")] = None,
    put_back: Annotated[
        bool, typer.Option("--put-back", help="Only give the jobs that were taken in their own settings again.")
    ] = False,
    signals: options.Signals = None,
    room: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of the supply air's sensors.")] = None,
    room_command: Annotated[str | None, typer.Option(metavar="COMMAND", help="One that prints such a table.")] = None,
    shell: Annotated[
        list[str] | None,
        typer.Option(metavar="SITE=COMMAND", help="Runs {command} at a site with its own batch system. Repeatable."),
    ] = None,
    ours: Ours = None,
    gpu_w: BusyGpuW = None,
    max_delay: Annotated[
        float | None, typer.Option(metavar="S", help="How far a job may be off its plan. Default: two slots.")
    ] = None,
    max_price_change: Annotated[float, typer.Option(metavar="SHARE", help="Of the prices still to come.")] = 0.1,
    max_air_change: Annotated[float, typer.Option(metavar="K", help="Of the supply air.")] = 2,
    retries: Annotated[int, typer.Option(metavar="N", help="How often a failed job runs again.")] = 1,
    time_limit: Annotated[float | None, typer.Option(metavar="S", help="Seconds for a replan. Default: 20.")] = None,
    iterations: options.Iterations = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
) -> None:
    """Replan a submitted plan when it drifts, and take in jobs that opt in. Exits with 1 if a replan is not valid."""
    if every is not None and not 0 < every < 1e9:
        raise InputError(f"--every is {every:g}; give seconds above 0")
    shared = partial(
        pulseplan.watch,
        submitted=submitted,
        apply=apply,
        signals=options.signal_files(signals),
        shells=options.pairs(shell, "--shell"),
    )
    of_plan = partial(shared, room=room, room_command=room_command)
    looks = []
    if schedule_file and not put_back:
        campaign = pulseplan.load(campaign_file)
        check_plan = partial(
            of_plan,
            campaign,
            replay_file(campaign, schedule_file).schedule,
            ours=ours or (),
            gpu_w=gpu_w,
            max_delay_s=max_delay,
            max_price_change=max_price_change,
            max_air_change_k=max_air_change,
            retries=retries,
            time_limit=time_limit,
            iterations=iterations,
            seed=seed,
            threads=threads,
        )
        looks.append(_Look(check_plan, _print_round))
    if not looks or (take_in, history, app) != (None, None, None):
        # This gets the file, and reads it again at each look, so that new rows of its prices count.
        intake = partial(shared if looks else of_plan, campaign_file, take_in=take_in, history=history, app=app)
        looks.append(_Look(partial(intake, put_back=put_back), _print_intake))
    if "no_plan" in _keep_looking(looks, None if put_back else every):
        raise typer.Exit(NOT_VALID)


def _keep_looking(looks: list[_Look], every_s: float | None) -> list[str]:
    """Take each look once, or every so often until it has ended or Ctrl-C is pressed. Returns their last outcomes."""
    from pulseplan.planning import ctrl_c_stops

    stop = pulseplan.Stop()
    with ctrl_c_stops(stop):  # a round that has begun is finished, so that no submission is left half done
        outcomes = {look: look.take() for look in looks}
    while every_s is not None and set(outcomes.values()) != {"ended"} and not stop.interrupted:
        time.sleep(every_s)
        for look in (look for look in looks if outcomes[look] != "ended"):
            try:
                with ctrl_c_stops(stop):
                    outcomes[look] = look.take()
            except InputError as error:  # the first round showed the arguments to be right, so this may be transient
                say(f"warning: this look failed, and the next will try again: {error}", err=True)
    return list(outcomes.values())


def _print_intake(found: "Round") -> None:
    """Print what was done to each job that has opted in."""
    text = {
        "steady": "No job that has opted in needs a change.",
        "busy": "Another watch is taking in jobs, so this one did nothing.",
        "applied": "Of the jobs that have opted in:",
        "proposed": "Nothing was changed. With --apply:",
    }[found.outcome]
    _print_dated(text, *found.intake)


def _print_round(found: "Round") -> None:
    """Print a round's outcome and the first of its `drift`: a sentence for each way in which things left the plan."""
    scripts = " and ".join(shlex.quote(str(script)) for script in found.scripts)
    text = {
        "steady": "Nothing to replan.",
        "busy": "Another watch is at work on this plan, so this one did nothing.",
        "ended": "The plan has ended.",
        "no_plan": f"The plan stays as it is, since no valid new one was found: {found.explanation}",
        "applied": f"Replanned into {found.folder}, and applied the difference.",
        "proposed": f"Replanned. To apply the difference, run {scripts}",
    }[found.outcome]
    more = [f"and {len(found.drift) - _MOST_NAMED:,} more"] if len(found.drift) > _MOST_NAMED else []
    _print_dated(text, *found.drift[:_MOST_NAMED], *more)


def _print_dated(text: str, *details: str) -> None:
    say("\n  ".join([f"{time.strftime('%FT%TZ', time.gmtime())} {text}", *details]))
