"""The tuning parameters of the search for a Pareto front.

A *balance*, from 0 to 1, says which part of the front a solution aims at.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class FrontParams:
    """How the search divides its time, and how far the decoder looks.

    The search has three stages. NSGA-II evolves a front, annealing polishes its points, and each point is then replayed
    and written. One replay is timed after NSGA-II, to learn how many points there is time for.
    """

    evolving_share: float = 0.35  # the share of the time left that NSGA-II gets
    patience: int = 50  # NSGA-II stops after this many generations without a change in the front
    checking_share: float = 0.25  # the largest share of the time after NSGA-II for replaying and writing the points
    writing_factor: float = 1.6  # the time to replay and write a point, as a multiple of the time to replay it
    # The decoder compares at least this many starts if one objective is the makespan, because the cheap end of the
    # front may lie far beyond the usual two days of starts.
    lookahead_slots: int = 1024


@dataclass(frozen=True)
class NsgaParams:
    """The population of NSGA-II and its variation.

    An individual is a genome and a balance. Each child copies one parent, and may be crossed with a second parent of a
    similar balance. It then either shifts its balance by a normal draw or mutates its genome. An *archive* keeps the
    non-dominated points found so far.
    """

    population: int = 64  # DEAP's tournament needs a multiple of four
    # The range of the initial genomes' *pace*, the gene that says how fast a segment runs.
    first_pace_range: tuple[float, float] = (0.3, 1)
    # Each initial genome draws one of these as its *patience*: 0 starts at once, and 1 waits for cheaper slots.
    first_patiences: tuple[int, ...] = (0, 1, 1, 1)
    most_balance_gap: float = 0.15  # parents whose balances differ by more do not cross
    shift_chance: float = 0.6  # the chance that a child shifts its balance instead of mutating
    shift_exponent_range: tuple[float, float] = (-2.5, -0.7)  # the shift's standard deviation is 10 to such a power
    most_kept: int = 400  # points in the archive


@dataclass(frozen=True)
class PolishParams:
    """The annealing that improves the points. Temperatures are shares of the mean segment's value.

    Each point is annealed in *rounds* of moves, which remove a few segments and insert them again. The temperature
    falls geometrically from the first to the last as the point's time or rounds are used up.
    """

    first_temperature: float = 0.03
    last_temperature: float = 0.002
    most_rounds: int = 100  # the rounds for one point, unless a budget of iterations sets them
    segments_per_move: int = 4  # a round's moves are the number of segments divided by this
    moves_range: tuple[int, int] = (50, 500)  # the fewest and the most moves in a round


FRONT = FrontParams()
NSGA = NsgaParams()
POLISH = PolishParams()
