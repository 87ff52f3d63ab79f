"""The integer program that decides whether the jobs can finish by a target."""

import numpy as np

from pulseplan.models.arrays import Floats, Ints
from pulseplan.solvers.pooled.assignment.lanes import MachineAssignment, Target
from pulseplan.solvers.pooled.linear import Entries, Program


class Model:
    """The feasibility program of one target.

    Its columns are the allowed pairs of a job and a lane, then each lane's idle slots, then its spare closers (jobs
    that finish early enough in their last slot). A lane needs an idle slot or a closer. Any solution will do: the cost
    only steers towards each job's quick lanes.
    """

    def __init__(self, lanes: MachineAssignment, target: Target) -> None:
        jobs, count = lanes.slots.shape
        job, lane = np.nonzero(target.allowed)
        self._lane = lane
        pair, each, ones = np.arange(len(job)), np.arange(count), np.ones(count)
        idle, spare, closes = len(job) + each, len(job) + count + each, target.closes[job, lane]
        parts = [
            Entries(job, pair, np.ones(len(job))),
            Entries(jobs + lane, pair, lanes.slots[job, lane].astype(np.float64)),
            Entries(jobs + each, idle, ones),
        ]
        totals = [np.ones(jobs), ones * (target.slots + 1)]
        upper = [np.ones(len(job)), ones * (target.slots + 1)]
        if not closes.all():
            parts += [
                Entries(jobs + count + lane[closes], pair[closes], np.ones(closes.sum())),
                Entries(jobs + count + each, idle, ones),
                Entries(jobs + count + each, spare, -ones),
            ]
            totals.append(ones)
            upper.append(ones * (jobs + target.slots))
        most = np.concatenate(upper)
        cost = np.pad(target.regret[job, lane], (0, len(most) - len(job)))
        is_whole = np.arange(len(most)) < len(job)
        self.program = Program(
            cost, np.zeros(len(most)), most, is_whole, Entries.joined(*parts), np.concatenate(totals)
        )

    def lanes_of(self, values: Floats) -> Ints:
        """Return each job's lane in a solution."""
        return self._lane[values[: len(self._lane)] > 0.5]
