"""Training the learned controller's policy by proximal policy optimisation (PPO), for `pulseplan train`."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv
from threadpoolctl import threadpool_limits

from pulseplan.models.control.policy import Policy
from pulseplan.solvers.learning.environment import PulseEnv
from pulseplan.solvers.learning.network import TransformerPolicy
from pulseplan.solvers.learning.params import TRAINING


class Validation(NamedTuple):
    """The policy's mean results on the validation set: always the same jobs, which training never sees."""

    steps: int  # of training before this validation
    time_s: float  # of training before this validation
    reward: float
    cost_ratio: float  # a job's cost over that at its least-energy clock and the mean price
    late_share: float


def validate(policy: Policy, episodes: int) -> tuple[float, float, float]:
    """Run the policy on `episodes` validation jobs, always taking its most likely action.

    Returns the mean reward, the mean ratio of cost to reference cost, and the share of late jobs.
    """
    # Training draws its scenarios from series 0, so series 1 has other jobs.
    environments = [
        PulseEnv(series=1, instances=max(episodes // TRAINING.episodes_per_instance, 1)) for _ in range(episodes)
    ]
    # `reset` returns the first observation and a dict. An environment is dropped from here when its job ends.
    observations = {each: each.reset(seed=number)[0] for number, each in enumerate(environments)}
    reward = 0.0
    endings = []
    while observations:
        for each, action in zip(list(observations), policy.choose(np.stack(list(observations.values()))), strict=True):
            observations[each], gain, is_over, _, figures = each.step(action)
            reward += gain
            if is_over:
                del observations[each]
                endings.append((figures["cost_ratio"], figures["is_late"]))
    cost, late = np.mean(endings, axis=0).tolist()
    return reward / episodes, cost, late


class _Validator(BaseCallback):
    """A callback that validates the policy at intervals, and keeps each result with that policy's weights."""

    def __init__(self, steps: int, report: Callable[[int, Validation], None]) -> None:
        super().__init__()
        self._steps = steps
        self._report = report
        self._began_s = time.monotonic()
        self.history: list[tuple[Validation, Policy]] = []

    def validate(self) -> None:
        assert isinstance(self.model.policy, TransformerPolicy)
        policy = self.model.policy.as_policy()
        episodes = int(
            np.clip(self._steps // TRAINING.steps_per_validation_episode, *TRAINING.validation_episodes_range)
        )
        result = Validation(self.model.num_timesteps, time.monotonic() - self._began_s, *validate(policy, episodes))
        self.history.append((result, policy))

    def _on_rollout_start(self) -> None:
        least_interval = TRAINING.least_rollouts_per_validation * TRAINING.environments * TRAINING.rollout_steps
        interval = max(self._steps / TRAINING.validations, least_interval)
        if self.model.num_timesteps >= len(self.history) * interval:
            self.validate()
        latest_validation, _ = self.history[-1]
        self._report(self.model.num_timesteps, latest_validation)

    def _on_step(self) -> bool:
        return True


def train_policy(
    steps: int, seed: int, threads: int, report: Callable[[int, Validation], None]
) -> tuple[Policy, list[Validation]]:
    """Train a policy for about `steps` environment steps. Ctrl-C ends the training early.

    `report` is called before each rollout, with the steps so far and the latest validation. Returns the policy with the
    best validation reward, and all validations in order, the untrained policy's first.
    """
    instances = int(np.clip(TRAINING.instances_per_step * steps, *TRAINING.instances_range))
    threads_before = torch.get_num_threads()
    model = PPO(
        TransformerPolicy,
        DummyVecEnv([lambda: PulseEnv(instances=instances)] * TRAINING.environments),
        # `left` is the share of the training that remains, so the rate falls linearly to a floor.
        learning_rate=lambda left: TRAINING.learning_rate * max(left, TRAINING.least_learning_share),
        n_steps=TRAINING.rollout_steps,
        batch_size=TRAINING.batch_size,
        n_epochs=TRAINING.epochs,
        gamma=TRAINING.discount,
        gae_lambda=TRAINING.gae_lambda,
        ent_coef=TRAINING.entropy_weight,
        seed=seed,
        device="cpu",
    )
    validator = _Validator(steps, report)
    try:
        torch.set_num_threads(threads)
        with threadpool_limits(1, "blas"):
            model.learn(steps, validator)
    except KeyboardInterrupt:
        if not validator.history:
            raise
    finally:
        torch.set_num_threads(threads_before)
    validator.validate()
    _, best = max(validator.history, key=lambda pair: pair[0].reward)
    return best, [validation for validation, _ in validator.history]
