"""The tuning parameters of decoding packings, of the islands on Dask, and of `ga-serial`.

Those of `ga` and `aco` are attributes of their classes, in `search`, `genetic` and `colony`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class DecodingParams:
    """When a search turns its best packing into a schedule, and how hard it tries.

    *Decoding* gives the windows of a packing real nodes and pulses. A segment is *missing* if the packing has no window
    for it, and it *fails* if it has a window in which no nodes keep the limits. A decode makes several attempts, in
    which segments that failed choose their nodes sooner. If every attempt has failures, the windows that failed in the
    first cost more from then on. Against a time limit, decodes run beside the search with pauses between them, and a
    final decode follows the search.
    """

    every: int = 4  # the generations between decodes, under a budget of iterations
    # If the CPU searches, the pause after a decode is this multiple of the time that the decode took.
    rest_per_decode: float = 5.0
    # The pause ends early if the packing decoded before missed over this many times as many segments as the best does
    # now.
    fewer_missing_factor: int = 8
    reserve: float = 1.3  # the time kept for the final decode, as a multiple of the time that the latest decode took.
    # How far a decode may pass the time limit or Ctrl-C, if an earlier decode gave a schedule.
    most_overrun_s: float = 0.1
    first_overrun_s: float = 1.0  # how far a decode may pass the time limit or Ctrl-C while there is no schedule

    attempts: int = 4  # the most attempts at assigning nodes to one packing
    # A packing with more missing segments than this gets one attempt, since a few failures hardly matter then.
    few_missing: int = 20
    failure_penalty: float = 0.25  # added to the cost of a window that failed, as a share of the segment's typical cost


@dataclass(frozen=True)
class IslandParams:
    """The epochs and the migration of the island model, and how it waits for Dask.

    An *island* is a population on one Dask worker. All islands evolve for one *epoch*, and then each passes its best
    packings to the next island in a ring, where they replace the worst.
    """

    epochs: int = 10  # an epoch aims to last the search's time divided by this
    usual_epoch_range_s: tuple[float, float] = (3.0, 120.0)  # the least and the most that an epoch aims to last
    least_epoch_s: float = 1.0  # no epoch begins with less time left
    most_epoch_share: float = 0.8  # the largest share of the time left that one epoch may take
    migrants: int = 2  # packings that an island passes on after each epoch

    # Under a budget of iterations the generations of an epoch and the number of islands are fixed, so that the result
    # does not depend on the workers.
    epoch_generations: int = 5
    repeatable_islands: int = 4

    connecting_s: float = 10.0  # the longest wait for the scheduler
    poll_s: float = 0.05  # between looks at the running epochs
    worker_poll_s: float = 0.5  # between looks for a first worker


@dataclass(frozen=True)
class SerialParams:
    """The settings of the random-key genetic algorithm. Options override the population and the two rates.

    A genome gives each segment five genes from 0 to 1: its *priority* in the order of placing, its *pace* (how fast it
    runs), its *patience* (how long it may wait for a cheaper start), its *opening* (a hint to start later) and its
    *place* (a hint for its nodes). A *stretch* is a run of consecutive segments, which are numbered by release.

    Each child starts as a copy of one parent. Crossover cuts the genome into stretches of random length, and takes from
    the second parent each stretch whose segments cost less there. Mutation then changes genes of single segments, and
    may *sweep*: give many segments one pace or one patience. The best of parents and children survive.
    """

    population: int = 32
    baseline_share: float = 0.25  # the share of the initial population that copies baselines
    first_pace_range: tuple[float, float] = (0.3, 1)  # the range of paces of the initial genomes that copy no baseline
    first_patiences: tuple[float, ...] = (0, 0.3, 0.6, 1)  # each initial genome that copies no baseline draws one
    # A generation's children are bred in this many batches, each of which joins the parents at once. A small population
    # improves faster that way.
    batches: int = 4
    tournament: int = 4  # each parent is the best of this many random individuals
    most_overrun_s: float = 1.0  # how far decoding the best genome may pass the time limit

    crossover_rate: float = 0.9  # the share of the children that have two parents
    longest_stretch: int = 150  # the most segments in a stretch
    blind_share: float = 0.02  # the share of the stretches that come from a random parent, whatever they cost
    # With at most this many segments, each can take nodes that any other wants. A stretch's own cost then says little
    # about its worth, so every stretch comes from a random parent.
    few_segments: int = 50
    # The share of the crossovers that swap no stretches, but move the child's priorities towards a random individual's.
    blend_share: float = 0.2
    most_blend: float = 0.7  # the largest share of the way that a blend moves the priorities

    mutated_segments: int = 3  # the mutation rate is set so that about this many of a child's segments mutate
    least_mutation_rate: float = 0.005
    most_mutation_rate: float = 0.5
    sweep_chance: float = 0.3  # the chance that one stretch of a child gets one pace or one patience
    full_sweep_chance: float = 0.25  # the chance that all segments of a child get one pace or one patience
    advance_chance: float = 0.8  # the chance that a late or missing segment is moved forward in the order
    # The cumulative chances that a segment's mutation changes its priority, pace, patience, opening or place.
    gene_odds: tuple[float, ...] = (0.35, 0.6, 0.8, 0.95, 1.0)
    redraw_chance: float = 0.4  # the chance that a mutating priority is drawn afresh, and not shifted
    # A mutating gene is drawn from 0 to this figure and then clipped to 1, so that exactly 1 has a chance.
    top_draw: float = 1.1


DECODING = DecodingParams()
ISLANDS = IslandParams()
SERIAL = SerialParams()
