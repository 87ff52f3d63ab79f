"""The online policy: when each job that has opted in is to start, and at which clocks, while the future is unknown.

A job may end `max_delay_s` later than if it had started on arrival at the top clock. Its *delay* so far is the time
that it has waited, plus the time that it has lost to lower clocks. That is known without its run time, so the promise
does not rest on a prediction. The predicted run time, a distribution, only decides how the *slack* that is left is
spent.

Each job is timed by itself, and two prices stand in for the others. Delay costs more the longer the queue for the
job's pool is, since it holds that queue up. Watts cost more above a node's share of the power cap.

The policy keeps no state. Its decisions depend only on its arguments, the predictor and the campaign's signals.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from pulseplan.data.traces.prediction import Basis, Prediction, RuntimePredictor, Submission
from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.online.outlook import DAY_S, Outlook, outlook_of
from pulseplan.online.points import Points, points_of
from pulseplan.solvers.online.timing import TimingProblem, best_timing

_LOOK_AHEAD_S = 7 * DAY_S  # the most work that is planned at once
_MOST_STEPS = 64  # in one job's timing; a longer job gets longer steps
_WORK_SHARES = np.linspace(0, 1, 257)  # of the longest run, at which the chance to be still running is tabulated
_OUTLASTING_CHANCE = 1e-6  # of a job outlasting every prediction; without it, it would then have the top clock
_ROUNDS = 24  # how often the decisions are renewed within the allowed delay
_LOOK_S = 60.0  # the slack kept back for the time until `watch` sees that a job has started
# The share of the allowed delay for which a job may be postponed, by its pool's lasting load. The rest is kept for the
# queue. Where few nodes will come free, later jobs could take the last of them while it waits.
_LASTING_LOADS, _WAIT_SHARES = (0.8, 0.9), (0.7, 0.0)
_SHORT_S, _SHORT_CHANCE = 900.0, 0.8  # a job that ends within this time with this chance is never postponed
# The price of a second of delay, as a share of the typical cost of a second's work, by its pool's wanted load.
# Above 1, jobs are waiting for nodes.
_WANTED_LOADS, _DELAY_PRICES = (1.0, 1.2, 1.6), (0.005, 0.4, 1.2)
_CAP_PRICE = 20.0  # of a watt above a node's share of the cap, as a multiple of the typical price


class OnlineJob(NamedTuple):
    """What is known of a waiting or running job. Times are on the campaign's clock."""

    submission: Submission
    app: str
    pool: int  # index into the cluster's pools: where it runs, or is expected to
    nodes: int
    gpus_per_node: int
    arrived_s: float
    max_loss_s: float  # by how much its time limit may be raised or, once it runs, has been; 0 if it cannot be slowed
    started_s: float | None = None
    done_s: float = 0.0  # its work so far, in seconds at the top clock


class Decision(NamedTuple):
    """When a job may start, and how it is to run. It holds until it is renewed, or for good."""

    begin_s: float  # the present time if the job runs or may start at once
    raise_s: float  # by how much its time limit must be raised before it starts
    clocks: dict[str, Any]  # the `speeds`, `pulses`, `overrun_mhz` and `top_mhz` of a timetable for the prolog


class Load(NamedTuple):
    """How full a pool is with all users' jobs, as shares of its nodes."""

    wanted: float  # held or waited for. A job whose start time is still to come does not count
    lasting: float  # with a running job whose time limit ends more than the allowed delay from now


def room_to_raise_s(time_limit_s: float, max_walltime_s: float) -> float:
    """Return by how much a job's time limit may be raised under a site's longest wall time."""
    return math.inf if max_walltime_s == math.inf else max(max_walltime_s - time_limit_s, 0.0)


class OnlinePolicy:
    """Decides on jobs as they arrive, wait and run.

    Args:
        campaign: The cluster, apps, signals and objective. Its jobs and horizon are ignored. Prices and carbon
            intensities count as far as their rows go, and are forecast beyond.
        predictor: Of run times, on the campaign's clock.
        max_delay_s: How much later a job may end than if it had started on arrival at the top clock.

    Attributes:
        round_s: How often all decisions are to be renewed. A job that arrives or starts needs one at once.
    """

    def __init__(self, campaign: Campaign, predictor: RuntimePredictor, max_delay_s: float) -> None:
        self._campaign, self._predictor, self._max_delay_s = campaign, predictor, max_delay_s
        self._pools = list(campaign.cluster.pools.items())
        self._has_pulses = campaign.min_pulse_s < math.inf
        self._step_s = campaign.slot_s
        if self._has_pulses:
            self._step_s *= max(math.ceil(campaign.min_pulse_s / campaign.slot_s), 1)
        self.round_s = self._step_s * max(round(max_delay_s / _ROUNDS / self._step_s), 1)
        self._points_of = cache(partial(points_of, campaign))
        self._outlook = lru_cache(len(campaign.cluster.sites))(self._outlook_from)

    def decide(self, now_s: float, jobs: Sequence[OnlineJob], loads: Sequence[Load]) -> list[Decision]:
        """Return a decision for each job. `loads` is by pool."""
        predict = cache(lambda submission: self._predictor.predict(submission, now_s))
        return [self._decide(now_s, job, predict(job.submission), loads[job.pool]) for job in jobs]

    def _decide(self, now_s: float, job: OnlineJob, prediction: Prediction, load: Load) -> Decision:
        points = self._points_of(job.app, job.pool, job.gpus_per_node)
        limit_s = job.submission.time_limit_s
        if job.max_loss_s < self._max_delay_s:  # its time limit binds before the allowed delay does
            points = points.sustainable(limit_s, job.max_loss_s)
        raise_s = min(points.most_loss_s(limit_s), job.max_loss_s, self._max_delay_s)

        begin_s, pulses, last_mhz = now_s, [], points.clock_mhz[0]
        if self._slack_s(now_s, job) > 0:
            edges_s, problem = self._timing_problem(now_s, job, points, prediction, load)
            first, chosen = best_timing(problem)
            begin_s = float(edges_s[first])
            lasts = [*np.flatnonzero(chosen[1:] != chosen[:-1]).tolist(), len(chosen) - 1]  # each pulse's last step
            pulses = [{"end": edges_s.item(first + at + 1), "clock_mhz": points.clock_mhz[chosen[at]]} for at in lasts]
        if not self._has_pulses:  # one clock must serve until its time limit, and come out the same in every round
            waited_s = (begin_s if job.started_s is None else job.started_s) - job.arrived_s
            steady = points.sustainable(limit_s, max(self._max_delay_s - waited_s, 0))
            pulses, last_mhz = [], steady.clock_mhz[(steady.node_w / steady.speed).argmin()]
        speeds = list(zip(points.clock_mhz, points.speed.tolist(), strict=True))
        clocks = {"speeds": speeds, "pulses": pulses, "overrun_mhz": last_mhz, "top_mhz": points.clock_mhz[0]}
        return Decision(begin_s, raise_s, clocks)

    def _slack_s(self, now_s: float, job: OnlineJob) -> float:
        delay_s = now_s - job.arrived_s - job.done_s
        return self._max_delay_s - min(_LOOK_S, self._max_delay_s / _ROUNDS) - delay_s

    def _longest_wait_s(self, now_s: float, job: OnlineJob, prediction: Prediction, load: Load) -> float:
        """Return for how much longer a job may be postponed. A short one passes through, as does one like no other."""
        if job.started_s is not None or prediction.basis == Basis.NOTHING:
            return 0.0
        if prediction.runtime.quantile_s(_SHORT_CHANCE) < _SHORT_S:
            return 0.0
        # The wider a job is, the longer the batch system takes to gather its nodes. One of over half never waits.
        width_share = (job.nodes - 1) / len(self._pools[job.pool][1])
        wait_share = float(np.interp(load.lasting, _LASTING_LOADS, _WAIT_SHARES)) * (1 - 2 * width_share)
        return max(job.arrived_s + wait_share * self._max_delay_s - now_s, 0.0)

    def _timing_problem(
        self, now_s: float, job: OnlineJob, points: Points, prediction: Prediction, load: Load
    ) -> tuple[Floats, TimingProblem]:
        """Return the edges of the job's steps on the campaign's clock, and its problem for one of its nodes."""
        runtime, slack_s = prediction.runtime.after(job.done_s), self._slack_s(now_s, job)
        wait_s = min(self._longest_wait_s(now_s, job, prediction, load), slack_s)
        most_work_s = min(max(runtime.runtimes_s.max() - job.done_s, self.round_s), _LOOK_AHEAD_S)
        span_s = most_work_s + min(slack_s, wait_s + points.most_loss_s(most_work_s))
        # Doubling keeps the longer steps on the slots, and so on the hours in which prices change.
        step_s = self._step_s * 2 ** max(math.ceil(math.log2(span_s / _MOST_STEPS / self._step_s)), 0)
        edges_s = step_s * np.arange(now_s // step_s, (now_s + span_s) // step_s + 2)
        edges_s[0] = now_s

        (site, _), _ = self._pools[job.pool]
        outlook = self._outlook(site, int(now_s // DAY_S))
        delay_price = np.interp(load.wanted, _WANTED_LOADS, _DELAY_PRICES)
        wait_cost_per_s = delay_price * outlook.typical_cost_per_s * np.abs(points.node_w).min()
        cost_per_s = outlook.cost_per_s(edges_s)[:, None] * points.node_w + wait_cost_per_s * (1 - points.speed)
        if (share_w := self._share_of_cap_w(site, edges_s)) is not None:
            above_w = (points.node_w - points.share * share_w[:, None]).clip(0)
            cost_per_s += _CAP_PRICE * outlook.typical_cost_per_s * above_w
        work_s = most_work_s * _WORK_SHARES
        limited_mean_s = runtime.limited_means_s(job.done_s + work_s) + _OUTLASTING_CHANCE * work_s
        return edges_s, TimingProblem(
            edges_s - now_s, points.speed, cost_per_s, wait_cost_per_s, limited_mean_s, most_work_s, slack_s, wait_s
        )

    def _share_of_cap_w(self, site: int, edges_s: Floats) -> Floats | None:
        """Return what the site's cap lets jobs add to each node in each step if all are busy, or None without a cap."""
        cluster = self._campaign.cluster
        cap_w = cluster.sites[site].power_cap_w
        if cap_w.values.min() == math.inf:
            return None
        idle_w = cluster.nodes.idle_w[cluster.nodes_in(site)]
        lowest_w = np.minimum(cap_w.at(edges_s[:-1]), cap_w.at(edges_s[1:] - self._campaign.slot_s / 2))
        return np.asarray((lowest_w - idle_w.sum()) / len(idle_w))

    def _outlook_from(self, site: int, day: int) -> Outlook:
        """Return a site's outlook for all the timings that begin on a day."""
        longest_s = 1.1 * (_LOOK_AHEAD_S + self._max_delay_s) + 2 * self.round_s  # with the rounding up to steps
        return outlook_of(self._campaign, site, day * DAY_S, (day + 1) * DAY_S + longest_s)
