"""The work that jobs did before their campaign's start. Only the running jobs of a replan's campaign have any."""

import numpy as np
import pandas as pd

from pulseplan.models.arrays import Floats
from pulseplan.models.jobs import Jobs

DONE = "done_s"  # its column in the jobs table


def earlier_work_s(jobs: Jobs) -> Floats:
    """Return the work that each job did before the campaign's start. It is above 0 just for those that were running."""
    if DONE not in jobs.other_columns:
        return np.zeros(len(jobs))
    return np.asarray(pd.to_numeric(jobs.other_columns[DONE], errors="coerce").astype(float).fillna(0))
