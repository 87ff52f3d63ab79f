"""The tuning parameters of the search for a Pareto front.

A *balance*, from 0 to 1, says which part of the front a solution aims at.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class FrontParams:
    """How the search divides its time, and how far the decoder looks."""

    evolving_share: float = 0.35  # of the time left, for NSGA-II
    patience: int = 50  # NSGA-II stops after this many generations without a change in the front
    checking_share: float = 0.25  # the largest share of the time left after that, for replaying and writing the points
    writing_factor: float = 1.6  # the time to replay and write a point, as a multiple of the time to replay it
    # Against the makespan, the cheap end of the front may lie far beyond the usual two days of starts.
    lookahead_slots: int = 1024


@dataclass(frozen=True)
class NsgaParams:
    """The population of NSGA-II and its variation."""

    population: int = 64  # DEAP's tournament needs a multiple of four
    first_pace_range: tuple[float, float] = (0.3, 1)  # of the gene that says how fast a segment runs
    first_patiences: tuple[int, ...] = (0, 1, 1, 1)  # one is drawn: 0 starts at once, and 1 waits for cheaper slots
    most_balance_gap: float = 0.15  # parents whose balances differ by more do not cross
    shift_chance: float = 0.6  # that a child moves along the front, and does not mutate
    shift_exponent_range: tuple[float, float] = (-2.5, -0.7)  # the shift's standard deviation is 10 to such a power
    most_kept: int = 400  # points in the archive


@dataclass(frozen=True)
class PolishParams:
    """The annealing that improves the points. Temperatures are shares of the mean segment's value."""

    first_temperature: float = 0.03
    last_temperature: float = 0.002
    most_rounds: int = 100  # for one point
    segments_per_move: int = 4  # a round has one move for so many segments
    moves_range: tuple[int, int] = (50, 500)


FRONT = FrontParams()
NSGA = NsgaParams()
POLISH = PolishParams()
