"""What a controller is told, what it senses and what it remembers. Times count from the campaign's start."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

Array = Any  # of records: a list in the agent, and a numpy array in the simulator
Record = Any

NONE = -1
FOLLOW, THERMOSTAT, TRACKER, LEARNED = range(4)
CONTROLLERS = ("follow", "thermostat", "tracker", "learned")
REMEMBERED = 4  # pulses, for the learned policy


class Fields(NamedTuple):
    """The names of a record's floats, integers and booleans, separated by spaces."""

    reals: str = ""
    wholes: str = ""
    flags: str = ""

    def blank(self) -> Record:
        """A plain object with every field at zero."""
        zeros = ((self.reals, 0.0), (self.wholes, 0), (self.flags, False))
        return SimpleNamespace(**{name: zero for names, zero in zeros for name in names.split()})


TUNING = Fields(
    "tick_s slot_s series_from_s"  # between two decisions; between two values of a series; the time of its first
    " min_pulse_s"  # between two changes of the clock
    " runtime_error thermal_error_k sensor_noise_k"  # the most that it must expect
    " watts_factor",  # on a job's watts, for leakage
    "controller",
    "has_inlet_probe has_surface_probe",
)
# One batch job. Its points, seats, pulses, falls and downtime are ranges of the arrays below.
JOB = Fields(
    "work_s whole_s"  # at speed 1: of this batch job, and of all its job's segments
    " allowed_work_s"  # the most work that must still end within the wall time
    " begin_s finish_s launch_s"  # as planned; the last is when the batch system may start it
    " free_s due_s"  # until when it delays nobody, and until when it makes nobody late
    " deadline_s"  # when even its longest run must have ended
    " walltime_s wait_s"  # the second is the part of the first that it may spend waiting for its turn
    " switch_s top_w slowest_speed sure_speed"  # the last is what heat is likely to let it keep up
    " warm_air_c surge_k"  # the warmest inlet that the plan expects in its site, and the sharpest rise of one
    " host_w",  # what its claims hold for a host that it shares with other jobs
    "site weight_row shared_node overrun_point"  # the last is what `follow` runs past the last pulse
    " first_point end_point first_allocation end_allocation first_pulse end_pulse"
    " first_fall end_fall first_downtime end_downtime",
    "is_timed is_resumed owns_fans",  # a timed one is told to checkpoint after its planned time
)
# A clock and a variant, in order of variant and then of watts. All watts but gpu_w are the job's, above idle nodes.
POINT = Fields("clock_mhz speed gpu_w cpu_w claim_w cost_w", "variant")
# A job on one of its nodes.
NODE_ALLOCATION = Fields(
    "r_k_per_w r_fast_k_per_w tau_s tick_decay limit_c idle_w"
    " above_supply_k",  # the most by which its inlet can be warmer than the supply air
    "node first_fan end_fan",
    "starts_cold is_shared",  # whether no job has used the node before, and whether others may run beside it
)
FAN = Fields("power_w resistance_share")
PULSE = Fields("end_s", "point")
FALL = Fields("at_s budget_w", "limit")  # a drop of a shared limit's budget that the lowest clocks could pass
DOWNTIME = Fields("start_s end_s")  # of any of a job's nodes

# The latest of each sensor. The die is the hottest of the job's own GPUs, and the surface is their heat sink.
READING = Fields("die_c die_at_s inlet_c inlet_at_s surface_c surface_at_s", "planned_fan", "has_sensor")
# `air_c` is the inlet that explains the readings, so it takes up every error of the model too.
THERMAL_ESTIMATE = Fields(
    "sink_c air_c sink_k2 cross_k2 air_k2"  # the estimate, and its covariance
    " die_at_s surface_at_s inlet_c",  # the readings that it has used
    "fan raised_fan",
)
CONTROL_STATE = Fields(
    "at_s started_s changed_s"  # when it last looked, began, and changed its watts or a fan
    " held_until_s killed_at_s"  # when the clock may change again, and when the wall time ends
    " done_s left_s"  # work at speed 1
    " progress first_progress first_done_s work_per_progress_s"
    " tick_w lasting_w steady_w"  # what a GPU may draw for a tick, for a pulse, and for ever
    " clear_s"  # the fall by which it has promised to end
    " headroom_k review_s ordered_until_s",
    "point wanted pulse pace order",
    "is_blind is_floor is_high"
    " is_pressed is_urgent",  # whether it must hurry for a deadline, and whether it must for its wall time
)
PAST = Fields("headroom_k watts_share progress length_s")
# What a running job asks of its site's shared limits.
CLAIM = Fields("slack_s least_w wanted_w host_w clear_s", "weight_row shared_node")


class ControlConfig(NamedTuple):
    """The plan and the model, as the controllers need them. The last value of a series holds for ever."""

    tuning: Array  # [1]
    jobs: Array
    points: Array
    allocations: Array
    fans: Array
    pulses: Array
    falls: Array
    downtime: Array
    tariff_before: Array  # [site][slot + 1]: what a watt has cost by the start of each slot
    supply_c: Array  # [site][slot]
    budgets_w: Array  # [site][limit][slot]: what each shared limit leaves for jobs
    weights: Array  # [row][limit]: how much one watt of a job counts against each of its site's limits


class Memory(NamedTuple):
    controls: Array  # [job]
    pasts: Array  # [job][REMEMBERED], the latest first
    estimates: Array  # [seat]
    readings: Array  # [seat]
