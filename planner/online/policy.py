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
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from pulseplan.data.traces.prediction import Basis, Distribution, Prediction, RuntimePredictor, Submission
from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.modes import node_share
from pulseplan.models.physics import added_node_w
from pulseplan.online.outlook import DAY_S, Outlook, outlook_of
from pulseplan.solvers.online.timing import TimingProblem, best_timing

_LOOK_AHEAD_S = 7 * DAY_S  # the most work that is planned at once
_MOST_STEPS = 64  # in one job's timing; a longer job gets longer steps
_WORK_SHARES = np.linspace(0, 1, 257)  # of the longest run, at which the chance to be still running is tabulated
_OUTLASTING_CHANCE = 1e-6  # of a job outlasting every prediction; without it, it would then have the top clock
_ROUNDS = 24  # how often the decisions are renewed within the allowed delay
_LOOK_S = 60.0  # the slack kept back for the time until `watch` sees that a job has started
_WAIT_SHARE = 0.7  # of the allowed delay; the rest is kept for the queue
_SHORT_S, _SHORT_CHANCE = 900.0, 0.8  # a job that ends within this time with this chance is never postponed
# The price of a second of delay, as a share of the typical cost of a second's work, by the load of the job's pool.
# A load above 1 means that jobs are waiting for nodes.
_LOADS, _DELAY_PRICES = (1.0, 1.2, 1.6), (0.005, 0.4, 1.2)
_ROUNDING = 1e-9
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


class _Points(NamedTuple):
    """The clocks that a job may have, from the top one down."""

    clock_mhz: list[float]
    speed: Floats  # as a share of the top clock's
    node_w: Floats  # what the job adds to each of its nodes
    share: float  # how much of a node it takes

    def top(self, count: int) -> "_Points":
        return _Points(self.clock_mhz[:count], self.speed[:count], self.node_w[:count], self.share)

    def sustainable(self, work_s: float, loss_s: float) -> "_Points":
        """Keep the clocks down to the lowest at which this work loses no more than `loss_s`."""
        least_speed = 1 / (1 + loss_s / work_s)
        return self.top(
            next((at for at, speed in enumerate(self.speed) if speed < least_speed - _ROUNDING), len(self.speed))
        )


def most_loss_s(time_limit_s: float, max_walltime_s: float) -> float:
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
        self._step_s = campaign.slot_s * max(
            math.ceil(campaign.min_pulse_s / campaign.slot_s) if self._has_pulses else 1, 1
        )
        self.round_s = self._step_s * max(round(max_delay_s / _ROUNDS / self._step_s), 1)
        self._points_of = cache(self._all_points)
        self._outlook = lru_cache(len(campaign.cluster.sites))(self._outlook_from)

    def decide(self, now_s: float, jobs: Sequence[OnlineJob], demand: Floats) -> list[Decision]:
        """Return a decision for each job.

        `demand` has, by pool, the nodes that all users' jobs hold or wait for. A job whose start time is still to come
        does not count.
        """
        loads = demand / [len(nodes) for _, nodes in self._pools]
        delay_prices = np.interp(loads, _LOADS, _DELAY_PRICES)
        predict = cache(lambda submission: self._predictor.predict(submission, now_s))
        return [self._decide(now_s, job, predict(job.submission), delay_prices[job.pool]) for job in jobs]

    def _decide(self, now_s: float, job: OnlineJob, prediction: Prediction, delay_price: float) -> Decision:
        points = self._points_of(job.app, job.pool, job.gpus_per_node)
        limit_s = job.submission.time_limit_s
        if job.max_loss_s < self._max_delay_s:  # its time limit binds before the allowed delay does
            points = points.sustainable(limit_s, job.max_loss_s)
        lowest_loss_s = limit_s * (1 / points.speed.min() - 1) if points.speed.min() < 1 else 0.0
        raise_s = min(lowest_loss_s, job.max_loss_s, self._max_delay_s)
        slack_s = self._max_delay_s - min(_LOOK_S, self._max_delay_s / _ROUNDS) - (now_s - job.arrived_s - job.done_s)

        begin_s, pulses, last_mhz = now_s, [], points.clock_mhz[0]
        if slack_s > 0:
            runtime = prediction.runtime.after(job.done_s)
            wait_s = min(self._longest_wait_s(now_s, job, prediction), slack_s)
            edges_s, problem = self._timing_problem(now_s, job, points, runtime, slack_s, wait_s, delay_price)
            first, chosen = best_timing(problem)
            begin_s = float(edges_s[first])
            lasts = [*np.flatnonzero(chosen[1:] != chosen[:-1]).tolist(), len(chosen) - 1]  # each pulse's last step
            pulses = [{"end": edges_s.item(first + at + 1), "clock_mhz": points.clock_mhz[chosen[at]]} for at in lasts]
        if not self._has_pulses:
            waited_s = (begin_s if job.started_s is None else job.started_s) - job.arrived_s
            steady = points.sustainable(limit_s, max(self._max_delay_s - waited_s, 0))
            pulses, last_mhz = [], steady.clock_mhz[(steady.node_w / steady.speed).argmin()]
        speeds = list(zip(points.clock_mhz, points.speed.tolist(), strict=True))
        clocks = {"speeds": speeds, "pulses": pulses, "overrun_mhz": last_mhz, "top_mhz": points.clock_mhz[0]}
        return Decision(begin_s, raise_s, clocks)

    def _longest_wait_s(self, now_s: float, job: OnlineJob, prediction: Prediction) -> float:
        """Return for how much longer a job may be postponed. A short one passes through, as does one like no other."""
        if job.started_s is not None or prediction.basis == Basis.NOTHING:
            return 0.0
        if prediction.runtime.quantile_s(_SHORT_CHANCE) < _SHORT_S:
            return 0.0
        # The wider a job is, the longer the batch system takes to gather its nodes. One of over half never waits.
        width_share = (job.nodes - 1) / len(self._pools[job.pool][1])
        return max(job.arrived_s + _WAIT_SHARE * (1 - 2 * width_share) * self._max_delay_s - now_s, 0.0)

    def _timing_problem(
        self,
        now_s: float,
        job: OnlineJob,
        points: _Points,
        runtime: Distribution,
        slack_s: float,
        wait_s: float,
        delay_price: float,
    ) -> tuple[Floats, TimingProblem]:
        """Return the edges of the job's steps on the campaign's clock, and its problem for one of its nodes."""
        most_work_s = min(max(runtime.runtimes_s.max() - job.done_s, self.round_s), _LOOK_AHEAD_S)
        span_s = most_work_s + min(slack_s, wait_s + most_work_s * (1 / points.speed.min() - 1))
        # Doubling keeps the longer steps on the slots, and so on the hours in which prices change.
        step_s = self._step_s * 2 ** max(math.ceil(math.log2(span_s / _MOST_STEPS / self._step_s)), 0)
        edges_s = step_s * np.arange(now_s // step_s, (now_s + span_s) // step_s + 2)
        edges_s[0] = now_s

        (site, _), _ = self._pools[job.pool]
        outlook = self._outlook(site, int(now_s // DAY_S))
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

    def _all_points(self, app: str, pool: int, gpus: int) -> _Points:
        """Return an app's clocks on a pool. Without GPUs it has only the top one, since the prolog sets no other."""
        cluster, ((_, type_index), members) = self._campaign.cluster, self._pools[pool]
        node_type = cluster.node_types[type_index]
        curve = self._campaign.apps[app][node_type.name]
        levels = np.argsort(-node_type.clocks_mhz)
        share = node_share(node_type, gpus, 0) or 1.0
        idle_w, host_w = cluster.nodes.gpu_idle_w[members].mean(), cluster.nodes.host_extra_w[members].mean()
        node_w = added_node_w(gpus, curve.gpu_w[levels], idle_w, share * host_w)
        speed = (curve.speed[levels] / curve.speed[levels[0]]).clip(max=1)
        return _Points(node_type.clocks_mhz[levels].tolist(), speed, node_w, share).top(len(levels) if gpus else 1)
