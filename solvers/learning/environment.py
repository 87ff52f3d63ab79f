"""A Gymnasium environment over the simulator, in which the learned controller is trained.

An episode is one job, and a step is one pulse. The simulator runs until the controller has to decide. It then leaves
the observation in `tokens`, and reads the action from `order`. Its arrays are batches of runs, here of one.

A *scenario* is a small campaign with a plan and the errors to draw. Its `world` is what the simulator reads, and its
`config` what the controller is told. Work, such as a job's `whole_s` or a segment's `left_s`, is in seconds at speed 1.
A job is late after its `due_s`.

`_states` holds what changes in the simulator, and `_memories` what the controllers remember. The first index of their
arrays is the run, and so is always 0. Each job here is one segment, so one number indexes `jobs`, `segments` and
`controls`. A job's operating points run from `first_point` to before `end_point`.
"""

from functools import cache
from typing import Any

import gymnasium
import numpy as np

from pulseplan.models.control.layout import Array, Memory
from pulseplan.models.control.observing import FEATURES, LENGTHS_S, LEVELS, MOST_FEATURE, TOKENS
from pulseplan.models.simulation.drawing import new_runs
from pulseplan.models.simulation.scenario import Scenario
from pulseplan.models.simulation.stepping.layout import BLOCKED, ENDED, State
from pulseplan.solvers.learning.instances import training_instance
from pulseplan.solvers.learning.params import REWARD
from pulseplan.solvers.runtime import first_run
from pulseplan.solvers.simulating.compiled import advance

_INSTANCES = 400


@cache
def _instance(series: int, number: int) -> Scenario:
    """Return one training scenario of a series. The same arguments always give the same scenario."""
    return training_instance(np.random.default_rng([series, number]))


class PulseEnv(gymnasium.Env[Array, Array]):
    """The environment in which a policy learns to choose a job's pulses. An action is a clock level and a length.

    The reward penalises cost, lateness, and the time spent at a clock that is too hot to sustain. Cost is counted
    against the *reference cost*: that of the same work at the job's least-energy clock and the mean price before its
    deadline. So a reward says how well a pulse was chosen, and not how long it was. The controller still enforces its
    limits on heat and power, whatever the action.

    Args:
        series: Selects a family of scenarios. Environments of different series share no job.
        instances: How many scenarios the episodes are drawn from.
    """

    def __init__(self, series: int = 0, instances: int = _INSTANCES) -> None:
        first_run.compile_now(first_run.SIMULATOR)
        self.observation_space = gymnasium.spaces.Box(-MOST_FEATURE, MOST_FEATURE, (TOKENS, FEATURES), np.float32)
        self.action_space = gymnasium.spaces.MultiDiscrete([LEVELS, len(LENGTHS_S)])
        self._series = series
        self._instances = instances
        self._halt = np.zeros(1, np.bool_)  # a flag that would make `advance` stop early; it is never set here

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start an episode with a random job of a random scenario. Returns the first observation and an empty dict."""
        super().reset(seed=seed)
        self._scenario = scenario = _instance(self._series, int(self.np_random.integers(self._instances)))
        self._number = number = int(self.np_random.integers(len(scenario.batch_jobs)))
        self._job = scenario.config.jobs[number]
        self._run_seed = [int(self.np_random.integers(2**63))]
        self._states, self._memories = self._new_run()
        # The run's clock and totals. They are an array of one record, hence the second 0.
        self._run = self._states.run[0, 0]
        self._segment = self._states.segments[0, number]
        advance(scenario.world, scenario.config, self._states, self._memories, self._halt)
        points = scenario.config.points[self._job.first_point : self._job.end_point]
        slots = scenario.world.slots[0]  # by [site, slot], and a scenario has one site
        window = slots[self._run.slot : int(self._job.due_s / scenario.campaign.slot_s) + 1]
        # A slot's `cooling` is the watts of cooling for each watt drawn, and a point's `cost_w` the job's watts above
        # idle. Like `run.cost`, the costs here are joules times the price of a kWh. Only their ratios are used.
        mean_price = (window["price"] * (1 + window["cooling"])).mean()
        self._cost_per_work = (points["cost_w"] / points["speed"]).min() * mean_price
        self._reference_cost = self._cost_per_work * self._segment.left_s
        return self._states.tokens[0].copy(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Simulate one pulse, and return Gymnasium's observation, reward, terminated, truncated and info.

        After the last pulse, info holds `is_late`, and `cost_ratio`: the job's cost over its reference cost.
        """
        scenario = self._scenario
        run = self._run
        segment = self._segment
        control = self._memories.controls[0, self._number]
        # The records are views that `advance` changes, so note the figures from before the pulse.
        cost, left_s, now_s = run.cost, segment.left_s, run.now_s
        sustainable_w = control.steady_w  # the most that heat lets one GPU draw for ever
        self._states.order[0] = action
        advance(scenario.world, scenario.config, self._states, self._memories, self._halt)
        # `control.order` is the operating point that the action chose. A hot one is excused if the deadline demands it.
        is_hot = scenario.config.points[control.order].gpu_w > sustainable_w and not control.hurries_for_deadline
        extra_cost = run.cost - cost - self._cost_per_work * (left_s - segment.left_s)
        penalty = extra_cost / self._reference_cost + REWARD.pulse  # the latter is a small charge for each pulse
        if is_hot:
            # The pulse counts until now, or until `stop_s` if the segment ended sooner.
            penalty += REWARD.overheating * (min(run.now_s, segment.stop_s) - now_s) / self._job.whole_s
        figures = {}
        if run.is_over:
            # `done_s` is the time at which the job's work was complete, and `throttled_s` how long the hardware
            # throttled it. Times count as multiples of the job's work.
            lateness = max(segment.done_s - self._job.due_s, 0) / self._job.whole_s
            late_penalty = REWARD.late if lateness > 0 else 0.0
            penalty += late_penalty + REWARD.lateness * (lateness + segment.throttled_s / self._job.whole_s)
            figures = {"cost_ratio": float(run.cost / self._reference_cost), "is_late": bool(lateness > 0)}
        return self._states.tokens[0].copy(), -REWARD.scale * float(penalty), bool(run.is_over), False, figures

    def _new_run(self) -> tuple[State, Memory]:
        """Return a simulation that begins at the chosen job's start, with every other job marked as ended."""
        states, memories = new_runs(self._scenario, [self._run_seed])
        # `waits` counts the segments that one still waits for, so only the chosen job, with 0, becomes ready.
        states.segments["status"] = ENDED
        states.segments["waits"] = -1
        states.segments["status"][0, self._number] = BLOCKED
        states.segments["waits"][0, self._number] = 0
        run = states.run[0, 0]
        setting = self._scenario.world.setting[0]  # the one record of the simulation's constants
        run.now_s = self._job.begin_s
        run.slot = round(self._job.begin_s / self._scenario.campaign.slot_s)
        run.tick = run.slot * setting.ticks_per_slot
        return states, memories
