"""Decoding batches of random-key genomes on several threads, for `ga-serial`, `front` and the public `Decoder`.

Beside its score, a genome gets each segment's *contribution*: the value that it added, plus a large penalty if it is
late or missing. Crossover uses these to judge parts of a genome.

A genome has a few *genes* for each segment: numbers from 0 to 1 that set its priority, its speed, its start and its
place. A genome that has not been decoded has the worst score, with infinitely many unplaced segments.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from pulseplan.solvers.kernels.core.records import NONE, SCORE, Array, Problem
from pulseplan.solvers.kernels.moves.decoder import GENES, Genomes, Workspace, decode
from pulseplan.solvers.problem import memory
from pulseplan.solvers.problem.instance import Instance, Score, Solution
from pulseplan.solvers.problem.memory import profiles_that_fit
from pulseplan.solvers.runtime.threads import run_on_threads


class GenomeDecoder:
    """Decodes genomes on up to `threads` threads, as many as there is memory for."""

    def __init__(self, instance: Instance, threads: int) -> None:
        self.problem = problem = instance.problem
        # The resource profile of the empty cluster. Each decode begins by resetting its workspace's profile to this.
        self.blank = instance.new_profile()
        self.threads = profiles_that_fit(threads, self.blank)
        self.workspaces = [
            Workspace(
                instance.new_profile(), instance.new_placements(), memory.new_scratch(problem), memory.new_heap(problem)
            )
            for _ in range(self.threads)
        ]
        self._late_penalty = _late_or_missing_penalty(problem)

    def undecoded(self, genes: Array) -> Genomes:
        """Return a batch of these [genome, segment, gene] genes, each with the worst score."""
        scores = np.zeros(len(genes), SCORE)
        scores["unplaced"] = np.inf
        return Genomes(np.array(genes, np.float32, order="C"), np.zeros(genes.shape[:2]), scores, self._late_penalty)

    def evaluate(
        self, genes: Array, give_up: Callable[[], bool] = lambda: False, finishes: Array | None = None
    ) -> Genomes:
        """Decode genomes. Those that are left when `give_up()` becomes true keep the worst score.

        `finishes`, if given, receives each [genome, segment] finish in slots, or NaN for a segment that is missing.
        """
        genomes = self.undecoded(genes)
        pending = iter(range(len(genes)))

        def work(workspace: Workspace, halt: Array) -> None:
            for row in pending:  # one at a time, since some take far longer than others
                # `halt` is an array of one flag, which is set once `give_up()` is true.
                if not halt[0]:
                    # This writes the genome's score and contributions into `genomes`, and its schedule into the
                    # workspace.
                    decode(self.problem, self.blank, workspace, genomes, row, halt)
                    if finishes is not None:
                        assignments = workspace.placed.assignments
                        finishes[row] = np.where(assignments["mode"] == NONE, np.nan, assignments["finish"])

        run_on_threads([partial(work, each) for each in self.workspaces[: len(genes)]], self.threads, give_up)
        return genomes

    def solution_of(self, genome: Array, give_up: Callable[[], bool] = lambda: False) -> Solution | None:
        """Decode one genome into a solution. Returns None if `give_up()` became true first."""
        score = Score.of(self.evaluate(genome[None], give_up).scores[0])
        # A single genome is decoded in the first workspace, which still holds its schedule.
        return Solution(score, memory.copy_placements(self.workspaces[0].placed)) if score.unplaced < np.inf else None


def genome_bytes(problem: Problem) -> int:
    """Return the memory that one genome takes: its genes and its cost contributions."""
    return len(problem.segments) * (GENES * np.float32().itemsize + np.float64().itemsize)


def _late_or_missing_penalty(problem: Problem) -> float:
    """Return the penalty that marks a late or unplaced segment: twice a bound on the value of any segment."""
    modes, nodes = problem.modes, problem.nodes
    # The most watts on a node, for the most node-slots, at the highest tariff, plus the cost of the latest finish.
    # `load_w` is a GPU's watts, `most_slots` a segment's longest run, and `finish_cost` the value of ending one slot
    # later. `reduceat` finds the widest of each segment's modes.
    # `host_extra_w` is what a host draws above idle while anything runs on it.
    node_w = modes["gpus"].max() * max(problem.points["load_w"].max(), 1) + np.abs(nodes["host_extra_w"]).max()
    node_slots = (
        problem.segments["most_slots"] * np.maximum.reduceat(modes["width"], problem.segments["first_mode"])
    ).max()
    value = node_slots * node_w * np.abs(problem.tariff).max() + modes["finish_cost"].max() * problem.slots
    return float(2 * value) or 1.0
