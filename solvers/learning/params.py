"""The tuning parameters of the learned controller: its reward, and its training."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RewardParams:
    """The penalties in the reward, as shares of the job's reference cost. Times are multiples of its run time.

    An episode is one job, and each step chooses one pulse. A step's reward is minus the sum of its extra cost and of
    these penalties.

    The reference cost is that of the job at its least-energy clock and the mean price before its deadline.
    """

    scale: float = 10.0  # multiplies the reward, so that a tenth of the reference cost counts as 1
    late: float = 0.1  # for being late at all
    lateness: float = 1.0  # for the time late or throttled
    overheating: float = 0.02  # for the time at a clock that is too hot to sustain
    pulse: float = 0.0002  # for each pulse


@dataclass(frozen=True)
class TrainingParams:
    """The settings of proximal policy optimisation (PPO), and the sizes of the training and validation sets.

    Training alternates between a *rollout*, which runs the policy in many simulated environments, and an update of the
    policy on those steps. From time to time a *validation* scores the policy on a fixed set of jobs. An *instance* is
    one random scenario, and an *episode* is one job's run in it.
    """

    environments: int = 32
    rollout_steps: int = 64  # of each environment, between two updates of the policy
    batch_size: int = 256
    epochs: int = 3
    learning_rate: float = 1.5e-3  # at first; it then falls linearly
    least_learning_share: float = 0.02  # the learning rate never falls below this share of its first value
    discount: float = 1.0
    gae_lambda: float = 0.8
    entropy_weight: float = 0.003

    # The number of training instances is this times the training's total steps, clipped to `instances_range`.
    instances_per_step: float = 0.002
    instances_range: tuple[int, int] = (16, 600)

    validations: int = 20  # in one training, at most
    least_rollouts_per_validation: int = 4
    # A validation has one episode for every this many of the training's total steps, clipped to the range below.
    steps_per_validation_episode: int = 1000
    validation_episodes_range: tuple[int, int] = (64, 400)
    episodes_per_instance: int = 8  # of the validation set


REWARD = RewardParams()
TRAINING = TrainingParams()
