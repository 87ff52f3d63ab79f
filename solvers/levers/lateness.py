"""Lowering a price on lateness: each job's deadline becomes a charge for every second that it runs past it.

The lowered jobs have no deadlines. So to the searches and the bounds no job is late, and lateness is part of the value.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pulseplan.models.jobs import Jobs
from pulseplan.models.levers.extras import LatenessCharge


def with_lateness_charged(jobs: Jobs, price: float, owners: Sequence[int] | None = None) -> Jobs:
    """Return the jobs with a charge in place of each deadline, or unchanged if the `price` of a weighted second is 0.

    `owners` gives the original job of each, if these are pieces of jobs. The parts of a job that is split among sites
    all have its deadline, and share its charge.
    """
    if not price:
        return jobs
    with_deadline = np.flatnonzero(np.isfinite(jobs.deadline_s))
    owner = with_deadline if owners is None else np.asarray(owners)[with_deadline]
    costs_per_s = price * jobs.weight[with_deadline] / np.bincount(owner)[owner]
    extras = {
        job: jobs.extras_of(job)._replace(lateness_charge=LatenessCharge(jobs.deadline_s.item(job), cost_per_s))
        for job, cost_per_s in zip(with_deadline.tolist(), costs_per_s.tolist(), strict=True)
    }
    return replace(jobs.with_extras(extras), deadline_s=np.full(len(jobs), np.inf))
