"""The confidence interval of a mean, for the figures of simulations and of comparisons between solvers."""

import math

from pulseplan.models.arrays import Floats


def half_width(samples: Floats, confidence: float = 0.95) -> float:
    """Return the half-width of Student's t interval for the samples' mean, or NaN with fewer than two samples."""
    from scipy.special import stdtrit  # slow to import

    if len(samples) < 2:
        return math.nan
    return float(stdtrit(len(samples) - 1, (1 + confidence) / 2) * samples.std(ddof=1) / math.sqrt(len(samples)))
