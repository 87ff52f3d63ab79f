"""What a controller is told, what it senses and what it remembers. Times count from the campaign's start."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

Array = Any  # of records
Record = Any

NONE = -1
FOLLOW, THERMOSTAT, TRACKER, LEARNED = range(4)
CONTROLLERS = ("follow", "thermostat", "tracker", "learned")
DEFAULT_CONTROLLER = "tracker"  # the best in the benchmarks
REMEMBERED = 4  # pulses, for the learned policy


def record(reals: str = "", wholes: str = "", flags: str = "") -> np.dtype[Any]:
    kinds = ((reals, "f8"), (wholes, "i8"), (flags, "?"))
    return np.dtype(
        (np.record, np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True))
    )


TUNING = record(
    "tick_s slot_s tariff_from_s"  # between two decisions; between two prices; the first price's time
    " runtime_error thermal_error_k sensor_noise_k"  # the most that it must expect
    " watts_factor",  # on a job's watts, against the power cap
    "controller",
    "has_inlet_probe has_surface_probe",
)
# One batch job. Its points, seats, pulses and falls are ranges of the arrays below.
JOB = record(
    "work_s whole_s"  # at speed 1: of this batch job, and of all its job's segments
    " begin_s finish_s"  # as planned
    " free_s due_s"  # until when it delays nobody, and until when it makes nobody late
    " wait_s"  # the longest that it waits for room under the cap; it comes on top of the wall time
    " walltime_s switch_s top_w sure_speed"  # the last is what heat is likely to let it keep up
    " warm_air_c surge_k",  # the warmest inlet that the plan expects in its site, and the sharpest rise of one
    "site first_point end_point first_seat end_seat first_pulse end_pulse first_fall end_fall",
    "is_timed is_resumed owns_fans",  # a timed one is told to checkpoint after its planned time
)
# A clock and a variant, in order of variant and then of watts. All watts but gpu_w are the job's, above idle nodes.
POINT = record("clock_mhz speed gpu_w cpu_w claim_w cost_w", "variant")
SEAT = record("r_k_per_w r_fast_k_per_w tau_s tick_decay limit_c idle_w", "node first_fan end_fan")  # a job on a node
FAN = record("power_w resistance_share")
PULSE = record("end_s", "point")
FALL = record("at_s budget_w")  # of what a site's power cap leaves for jobs

# The latest of each sensor. The die is the hottest of the job's own GPUs, and the surface is their heat sink.
READING = record("die_c die_at_s inlet_c inlet_at_s surface_c surface_at_s", "planned_fan")
# `air_c` is the inlet that explains the readings, so it takes up every error of the model too.
BELIEF = record(
    "sink_c air_c sink_k2 cross_k2 air_k2"  # the estimate, and its covariance
    " die_at_s surface_at_s inlet_c",  # the readings that it has used
    "fan raised_fan",
)
MIND = record(
    "at_s started_s changed_s"  # when it last looked, began, and changed its watts or a fan
    " done_s left_s"  # work at speed 1
    " progress first_progress first_done_s work_per_progress_s"
    " brief_w lasting_w steady_w"  # what a GPU may draw for a tick, for a pulse, and for ever
    " clear_s"  # the fall of the cap by which it has promised to end
    " headroom_k review_s ordered_until_s",
    "point wanted pulse pace order",
    "is_blind is_pressed is_floor is_high",
)
PAST = record("headroom_k watts_share progress length_s")
CLAIM = record("slack_s least_w wanted_w clear_s")


class Brief(NamedTuple):
    tuning: Array  # [1]
    jobs: Array
    points: Array
    seats: Array
    fans: Array
    pulses: Array
    falls: Array
    tariff_before: Array  # [site, slot + 1]: what a watt has cost by the start of each slot


class Memory(NamedTuple):
    minds: Array  # [job]
    pasts: Array  # [job, REMEMBERED], the latest first
    beliefs: Array  # [seat]
    readings: Array  # [seat]


def new_memory(brief: Brief, *runs: int) -> Memory:
    """With a leading axis, if `runs` is given."""
    jobs, seats = (*runs, len(brief.jobs)), (*runs, len(brief.seats))
    return Memory(
        np.zeros(jobs, MIND), np.zeros((*jobs, REMEMBERED), PAST), np.zeros(seats, BELIEF), np.zeros(seats, READING)
    )
