"""`pulseplan.watch`, which checks its arguments, and then looks at a submitted plan, at new jobs, or at both."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path

from pulseplan import arguments
from pulseplan.data.campaigns import load
from pulseplan.data.traces.options import Duration
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.schedule import Schedule
from pulseplan.onsite.system import RefusedError
from pulseplan.tracking.outcomes import TableSource
from pulseplan.watching.intake import looking
from pulseplan.watching.rounds import Round, Sources, Tolerances, check_plan


def watch(
    campaign: Campaign | str | Path,
    schedule: Schedule | None = None,
    submitted: str | Path | None = None,
    *,
    apply: bool = False,
    take_in: Duration | None = None,
    history: str | Path | None = None,
    app: str | None = None,
    put_back: bool = False,
    signals: TableSource | Mapping[str, TableSource] | None = None,
    room: str | Path | None = None,
    room_command: str | None = None,
    shells: Mapping[str, str] | None = None,
    ours: Collection[str] = (),
    gpu_w: float | None = None,
    max_delay_s: float | None = None,
    max_price_change: float = 0.1,
    max_air_change_k: float = 2.0,
    retries: int = 1,
    time_limit: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> Round:
    """Look once: replan a submitted plan if it has drifted, and take in the jobs that have opted in.

    Always give the first campaign, schedule and folder. The replans that have replaced them are found from there.

    Args:
        campaign: The campaign as it was first planned, or its file. To take in jobs, a file needs no jobs table.
        schedule: The schedule that was first submitted, or None only to take in jobs.
        submitted: The folder from which it was submitted, or without a schedule any folder. New plans are written
            under `replans` in it, and what is kept of the jobs that are taken in under `intake`.
        apply: Whether to change the queue, and not only write a new plan or say what would be done.
        take_in: To take in the jobs that have the word `pulseplan` in their comments: how much later each may end than
            if it had started on arrival at the top clock, in seconds or as a text such as `12h`.
        history: A trace of ended jobs, from which their run times are predicted. The default is to ask sacct.
        app: The app of those of them that name none.
        put_back: Whether to do nothing but give the jobs that were taken in their own settings again, at once.
        signals: A table of new prices or other signals. With several sites, a dict of tables by site.
        room: A table of the latest readings of the supply air's sensors.
        room_command: A command that prints such a table, in place of `room`.
        shells: For each site whose batch system is not on this machine, a command that runs `{command}` there, such as
            `ssh login.north {command}`.
        ours: The names of reservations that leave their nodes free for this campaign, besides those its jobs ask for.
        gpu_w: What a GPU of another job draws. The default is as much as the hungriest app.
        max_delay_s: How far a job may be off its plan. The default is two slots.
        max_price_change: The share by which the prices still to come may change.
        max_air_change_k: How far the supply air may be off.
        retries: How often a failed job runs again before it is dropped.
        time_limit: Seconds for a replan: 20 by default, and no limit if `iterations` is given.
        iterations: A budget of iterations for a replan.
        seed: The seed of a replan's search.
        threads: The number of threads. The default is one for each available core.

    Returns:
        What the round found and did.

    Raises:
        InputError: If an argument is wrong, the folder was not submitted or is of another plan, or a command of the
            batch system fails.
    """
    if not isinstance(campaign, str | Path):
        arguments.check_type("campaign", campaign, Campaign, "make one with pulseplan.load")
    if submitted is None:
        raise InputError("submitted is missing; give the folder of the submitted plan, or one for the jobs taken in")
    if put_back and take_in is not None:
        raise InputError("there are both --take-in and --put-back; keep one")
    if put_back:
        with _refusals_as_input_errors():
            return _round_of(looking.put_back(Path(submitted)), is_applied=True)
    sources = Sources(signals, room, room_command, shells or {}, ours, gpu_w)
    intake = None if take_in is None else looking.IntakeOptions.checked(take_in, history, app, signals)
    _check_combination(schedule is not None, intake is not None, history is not None or app is not None, sources)
    arguments.check_budget(time_limit, iterations, seed, threads)
    arguments.check_count("retries", retries, least=0)
    found = Round("steady")
    with _refusals_as_input_errors():
        if schedule is not None:
            planned = campaign if isinstance(campaign, Campaign) else load(campaign)
            delay_s = 2 * planned.slot_s if max_delay_s is None else max_delay_s
            most = _checked(Tolerances(delay_s, max_price_change, max_air_change_k))
            budget = {"time_limit": time_limit, "iterations": iterations, "seed": seed, "threads": threads}
            found = check_plan(planned, schedule, submitted, sources, most, retries, budget, apply)
        if intake is None:
            return found
        taken = _round_of(looking.take_in(campaign, Path(submitted), intake, apply), apply)
    return taken if schedule is None else replace(found, intake=taken.intake)


def _round_of(sentences: list[str] | None, is_applied: bool) -> Round:
    """Return the round that has only taken in jobs or put them back. `sentences` is None if it found the lock taken."""
    if not sentences:
        return Round("busy" if sentences is None else "steady")
    return Round("applied" if is_applied else "proposed", intake=tuple(sentences))


def _check_combination(has_plan: bool, takes_in: bool, has_intake_options: bool, sources: Sources) -> None:
    if not (has_plan or takes_in):
        raise InputError("there is nothing to watch; give the submitted schedule, or --take-in with a delay like 12h")
    if has_intake_options and not takes_in:
        raise InputError("--history and --app are for jobs that are taken in; add --take-in with a delay like 12h")
    if takes_in and sources.shells:
        raise InputError("--take-in reaches only this machine's Slurm; run it at each site, without --shell")
    rooms = (sources.room is not None) + (sources.room_command is not None)
    if rooms > 1:
        raise InputError("there are both a file and a command for the room; keep one")
    if rooms and not has_plan:
        raise InputError("the room's readings count only for a plan; give its schedule, or leave them out")
    if sources.gpu_w is not None and not (isinstance(sources.gpu_w, Real) and 0 <= sources.gpu_w < math.inf):
        raise InputError(f"a busy GPU's power is {sources.gpu_w!r}; give watts, 0 or more")


def _checked(most: Tolerances) -> Tolerances:
    for name, given in zip(("delay", "price change", "air change"), most, strict=True):
        if not isinstance(given, Real) or not 0 <= given <= math.inf:
            raise InputError(f"the largest {name} is {given!r}; give 0 or more")
    return most


@contextmanager
def _refusals_as_input_errors() -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise InputError(str(error)) from None
