"""The tuning parameters of decoding packings, of the islands on Dask, and of `ga-serial`.

Those of `ga` and `aco` are attributes of their classes, in `search`, `genetic` and `colony`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class DecodingParams:
    """When a search turns its best packing into a schedule, and how hard it tries."""

    every: int = 4  # generations, under a budget of iterations
    rest_per_decode: float = 5.0  # if the CPU searches, the pause between decodes, as a multiple of the last one
    fewer_missing_factor: int = 8  # the pause ends early once so many times fewer segments are missing
    reserve: float = 1.3  # the time kept for the last decode, as a multiple of the one before
    most_overrun_s: float = 0.1  # by which that may pass the time limit or Ctrl-C, if there is an earlier plan
    first_overrun_s: float = 1.0  # and if there is none

    attempts: int = 4  # at assigning nodes to one packing
    few_missing: int = 20  # with more segments missing, one or two that fail are not worth another attempt
    failure_penalty: float = 0.25  # added to the cost of a window that failed, as a share of the segment's typical cost


@dataclass(frozen=True)
class IslandParams:
    """The epochs and the migration of the island model, and how it waits for Dask."""

    epochs: int = 10  # the number to aim for
    usual_epoch_range_s: tuple[float, float] = (3.0, 120.0)
    least_epoch_s: float = 1.0  # no epoch begins with less time left
    most_epoch_share: float = 0.8  # of the time left
    migrants: int = 2  # packings that an island passes on after each epoch

    # Under a budget of iterations these are fixed, so that the result does not depend on the workers.
    epoch_generations: int = 5
    repeatable_islands: int = 4

    connecting_s: float = 10.0  # the longest wait for the scheduler
    poll_s: float = 0.05  # between looks at the running epochs
    worker_poll_s: float = 0.5  # between looks for a first worker


@dataclass(frozen=True)
class SerialParams:
    """The settings of the random-key genetic algorithm. Options override the population and the two rates.

    A genome gives each segment a priority, a *pace* (how fast it runs) and a *patience* (how long it may wait for a
    cheaper start). A *stretch* is a run of consecutive segments.
    """

    population: int = 32
    baseline_share: float = 0.25  # of the initial population, which copies baselines
    first_pace_range: tuple[float, float] = (0.3, 1)  # of the others
    first_patiences: tuple[float, ...] = (0, 0.3, 0.6, 1)  # each of the others draws one
    batches: int = 4  # of children in a generation: a small population improves faster if they join the parents early
    tournament: int = 4  # survivors drawn for each parent
    most_overrun_s: float = 1.0  # by which decoding the best genome may pass the time limit

    crossover_rate: float = 0.9
    longest_stretch: int = 150  # segments
    blind_share: float = 0.02  # of the stretches, which come from a random parent whatever they cost
    few_segments: int = 50  # up to here all segments compete, so a stretch cannot be judged by its own cost
    blend_share: float = 0.2  # of the crossovers, which blend priorities instead
    most_blend: float = 0.7  # the largest weight of the other genome's priorities

    mutated_segments: int = 3  # the mutation rate is set so that about this many of a child's segments mutate
    least_mutation_rate: float = 0.005
    most_mutation_rate: float = 0.5
    sweep_chance: float = 0.3  # that a whole stretch gets one pace or one patience
    full_sweep_chance: float = 0.25  # that all segments get one
    advance_chance: float = 0.8  # that a late or missing segment is moved forward in the order
    gene_odds: tuple[float, ...] = (0.35, 0.6, 0.8, 0.95, 1.0)  # cumulative chances of the gene that a mutation changes
    redraw_chance: float = 0.4  # that a priority is drawn afresh, not shifted
    top_draw: float = 1.1  # draws past 1 count as 1, so that the extreme has a chance


DECODING = DecodingParams()
ISLANDS = IslandParams()
SERIAL = SerialParams()
