"""The arrays with which random-key genomes are decoded. `search.decoder` says what each gene means."""

from typing import NamedTuple

from pulseplan.solvers.kernels.core.records import Array, Placements, ResourceProfile, Scratch

GENES = 5
PRIORITY, PACE, PATIENCE, OPENING, PLACE = range(GENES)
UNSET = 0.5  # up to here, OPENING and PLACE leave the choice to the decoder


class Genomes(NamedTuple):
    """A batch of genomes, with what decoding them gave."""

    genes: Array  # [row, segment, gene] float32
    contributions: Array  # [row, segment]: the value that it added, and at least `fault` if it is late or left out
    scores: Array  # [row] SCORE
    fault: float  # the penalty for a late or missing segment: more than twice the value of any segment


class Workspace(NamedTuple):
    """The memory that one thread needs to decode a genome."""

    profile: ResourceProfile
    placed: Placements
    scratch: Scratch
    ready: Array  # a heap with room for every segment
