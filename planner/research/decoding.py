"""The compiled decoder and the lower bound, as building blocks for a user's own solver."""

import math
from typing import Literal, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pulseplan import arguments
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, first_few
from pulseplan.models.levers.usage import refuse_unsupported
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.kernels.core.records import NONE
from pulseplan.solvers.kernels.moves.decoder import GENES, OPENING
from pulseplan.solvers.levers.lowering import lowered_defaults
from pulseplan.solvers.levers.presolve import presolve
from pulseplan.solvers.levers.relaxation import RelaxedCampaign
from pulseplan.solvers.problem.instance import Instance, lateness_columns
from pulseplan.solvers.problem.schedules import to_schedule
from pulseplan.solvers.runtime import first_run
from pulseplan.solvers.runtime.interface import Stop, no_progress
from pulseplan.solvers.runtime.threads import default_threads
from pulseplan.solvers.search.genome_decoder import GenomeDecoder, genome_bytes

_BATCH_BYTES = 2**28  # the most memory for the genomes that are decoded at once


class Decoder:
    """A random-key decoder, which turns genomes into schedules that keep the cluster's limits.

    A genome has five `genes` from 0 to 1 for each job, in the campaign's order of jobs. A job that fits nowhere in the
    horizon is left out, with all that wait for it. `score` counts such jobs, and `schedule` refuses them.

    Args:
        campaign: The campaign to decode for.
        threads: The number of threads. The default is one for each available core.

    Attributes:
        genes: The genes' names, in order.
        evaluations: The number of genomes scored so far.

    Raises:
        InputError: If the campaign has a lever that the decoder does not handle.
    """

    # Jobs are placed in order of `priority`, parents first. Each takes the cheapest start within the share of its slack
    # that `patience` gives, in a window whose length `pace` sets. `opening` moves that range of starts later, and
    # `place` names a pool and a rack. A value up to 0.5 in either of the last two leaves that choice to the decoder.
    genes = ("priority", "pace", "patience", "opening", "place")

    def __init__(self, campaign: Campaign, threads: int | None = None) -> None:
        arguments.check_type("campaign", campaign, Campaign, "make one with pulseplan.load")
        arguments.check_budget(None, None, 0, threads)
        campaign, self._scale = presolve(campaign)  # the simplest equivalent campaign, and the factor on its value
        refuse_unsupported(campaign.levers, "the decoder", "use a campaign without that")
        self._instance = Instance(campaign)
        first_run.compile_now("decoder")
        self._decoder = GenomeDecoder(self._instance, threads or default_threads())
        self.evaluations = 0

    def random(self, rng: np.random.Generator, count: int = 1) -> NDArray[np.float32]:
        """Draw random genomes, which leave the opening and the place to the decoder.

        Args:
            rng: The random generator.
            count: The number of genomes.

        Returns:
            An array of shape [genome, job, gene].
        """
        genomes = rng.random((count, len(self._instance.job_order), GENES), np.float32)
        # OPENING is the index of `opening`, so this clears that gene and `place`.
        genomes[..., OPENING:] = 0
        return genomes

    @overload
    def score(self, genomes: ArrayLike, *, finishes: Literal[False] = False) -> pd.DataFrame: ...

    @overload
    def score(self, genomes: ArrayLike, *, finishes: Literal[True]) -> tuple[pd.DataFrame, pd.DataFrame]: ...

    def score(self, genomes: ArrayLike, *, finishes: bool = False) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
        """Decode genomes and score them. The figures are the decoder's own, not replay's.

        Args:
            genomes: An array of shape [genome, job, gene].
            finishes: Whether to return each job's finish too.

        Returns:
            A row for each genome, with `left_out`, `late_jobs`, `lateness_s` and `value`. Less is better, and the
            columns rank in that order. If jobs have weights, the middle two are `late_weight` and
            `weighted_lateness_s`. With `finishes`, a second table follows. It has a row for each genome and a column
            for each job, with its finish in seconds, or NaN if it is left out.

        Raises:
            InputError: If the shape is wrong, or a gene is not from 0 to 1.
        """
        ordered = self._ordered(genomes, 3)
        problem, campaign = self._instance.problem, self._instance.campaign
        finish_slots = np.empty(ordered.shape[:2]) if finishes else None
        batch = max(_BATCH_BYTES // genome_bytes(problem), 1)
        batches = []
        for first in range(0, len(ordered), batch):
            rows = slice(first, first + batch)
            own_finishes = None if finish_slots is None else finish_slots[rows]
            batches.append(self._decoder.evaluate(ordered[rows], finishes=own_finishes).scores)
        scores = np.concatenate(batches)
        self.evaluations += len(scores)
        table = pd.DataFrame(
            {
                "left_out": scores["unplaced"].astype(np.int64),
                **lateness_columns(self._instance, scores),
                "value": self._scale * scores["value"] * (campaign.slot_s if problem.minimises_makespan else 1),
            }
        )
        if finish_slots is None:
            return table
        finishes_s = campaign.slot_s * finish_slots[:, np.argsort(self._instance.job_order)]
        return table, pd.DataFrame(finishes_s, columns=pd.Index(campaign.jobs.ids, name="job"))

    def schedule(self, genome: ArrayLike, *, allow_left_out: bool = False) -> Schedule:
        """Decode one genome.

        Args:
            genome: An array of shape [job, gene].
            allow_left_out: Whether to return a schedule that lacks some jobs, and so is not valid.

        Returns:
            Its schedule.

        Raises:
            InputError: If the shape is wrong, a gene is not from 0 to 1, or a job is left out and that is not allowed.
        """
        solution = self._decoder.solution_of(self._ordered(genome, 2))
        assert solution
        left_out = np.sort(self._instance.job_order[solution.placed.assignments["mode"] == NONE])
        if len(left_out) and not allow_left_out:
            ids = [self._instance.campaign.jobs.ids[job] for job in left_out]
            raise InputError(
                f"the genome leaves no room in the horizon for {len(ids):,} job(s): {first_few(ids)}; choose one whose "
                "left_out is 0, lengthen horizon_s, or pass allow_left_out=True for the schedule without them"
            )
        return to_schedule(self._instance, solution.placed)

    def _ordered(self, given: ArrayLike, dimensions: int) -> NDArray[np.float32]:
        """Check an array of genes with this many dimensions, and put its jobs in the order of the compiled instance."""
        genes, shape = np.asarray(given, np.float32), (len(self._instance.job_order), GENES)
        if genes.ndim != dimensions or genes.shape[-2:] != shape or not genes.size:
            wanted = ("genomes", *shape)[-dimensions:]
            raise InputError(f"the genes have the shape {genes.shape}; give ({', '.join(map(str, wanted))})")
        if not ((genes >= 0) & (genes <= 1)).all():
            raise InputError("a gene is not a number from 0 to 1; clip them")
        # `job_order` has the campaign's job at each position of the instance.
        return genes[..., self._instance.job_order, :]


def lower_bound(campaign: Campaign, *, time_limit: float = 10.0, threads: int | None = None) -> float | None:
    """Prove a lower bound on a campaign's value, without planning it.

    Args:
        campaign: The campaign.
        time_limit: Seconds for the proof.
        threads: The number of threads. The default is one for each available core.

    Returns:
        A value that no valid schedule without late jobs can beat, or None if none was proved in time. If lateness has a
        price, it holds for those with late jobs too.

    Raises:
        InputError: If an argument is wrong.
    """
    arguments.check_type("campaign", campaign, Campaign, "make one with pulseplan.load")
    arguments.check_budget(time_limit, None, 0, threads)
    first_run.compile_now("bound")
    simplest, scale = presolve(campaign)
    relaxed = RelaxedCampaign(lowered_defaults(simplest)[0])  # a plain campaign whose bound holds for the levers too
    certificate = Certificate()  # collects the best bound that is proved
    relaxed.raise_bound(certificate, threads or default_threads(), Stop(time_limit), no_progress)
    return None if certificate.lower_bound == -math.inf else scale * certificate.lower_bound
