"""The distribution of one job's run time, as a weighted sample."""

from dataclasses import dataclass

import numpy as np

from pulseplan.models.arrays import Floats

# A job may outlast all similar ones. For that case, each doubling of its age is taken to be survived by half of the
# jobs: a Pareto tail, given here by ten equally likely multiples of the age.
_TAIL_MULTIPLES = 1 / np.linspace(0.95, 0.05, 10)
_TAIL_SHARE = 0.01  # the weight of that tail, against 1 for the whole sample


@dataclass(frozen=True, eq=False)
class Distribution:
    """Run times from the job's start, in any order, each with a positive weight. None is above `time_limit_s`."""

    runtimes_s: Floats
    weights: Floats
    time_limit_s: float  # inf for none

    def quantile_s(self, share: float) -> float:
        """Return the shortest run time within which the job ends with a probability of at least `share`."""
        if not 0 <= share <= 1:
            raise ValueError(f"a quantile's share is from 0 to 1, not {share}")
        order = self.runtimes_s.argsort(kind="stable")
        cumulative = self.weights[order].cumsum()
        return float(self.runtimes_s[order[cumulative.searchsorted(share * cumulative[-1])]])

    def limited_means_s(self, limits_s: Floats) -> Floats:
        """Return the mean run time if the job were stopped at each of these limits."""
        order = self.runtimes_s.argsort()
        runtimes_s, shares = self.runtimes_s[order].clip(max=limits_s.max()), self.weights[order] / self.weights.sum()
        ended = runtimes_s.searchsorted(limits_s)  # how many of the sample end before each limit
        ended_share, ended_mean_s = np.zeros((2, len(order) + 1))
        shares.cumsum(out=ended_share[1:])
        (shares * runtimes_s).cumsum(out=ended_mean_s[1:])
        return ended_mean_s[ended] + (1 - ended_share[ended]) * limits_s

    def after(self, age_s: float) -> "Distribution":
        """Return the distribution of the whole run time, given that the job is still running after `age_s`.

        The age is in seconds of work at the clock of the history, so that of a slowed job is less than its time since
        the start. At or past its limit, the job is expected to end at once. Call this on the first distribution each
        time, not on an earlier result.
        """
        if age_s <= 0:
            return self
        is_longer, limit_s = self.runtimes_s > age_s, max(self.time_limit_s, age_s)
        tail_weights = np.full(len(_TAIL_MULTIPLES), _TAIL_SHARE * self.weights.sum() / len(_TAIL_MULTIPLES))
        return Distribution(
            np.concatenate([self.runtimes_s[is_longer], np.minimum(age_s * _TAIL_MULTIPLES, limit_s)]),
            np.concatenate([self.weights[is_longer], tail_weights]),
            limit_s,
        )
