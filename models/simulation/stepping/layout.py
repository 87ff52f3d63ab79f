"""The simulator's arrays. A leg is one batch job, with the number that it has in the controllers' brief."""

from typing import NamedTuple

from pulseplan.models.control.layout import Array, Fields

BLOCKED, READY, RUNNING, ENDED = range(4)
STACK = 48  # open temperature cycles on a node
DRIFT_S, HOUR_S = 7200.0, 3600.0  # between two draws of the drift, and of the price error

SETTING = Fields(
    "horizon_s settling_s leakage_per_k sensor_noise_k sensor_dropout repair_s cooling_loss_k"
    " activation_ev reference_c cycle_k cycle_exponent",
    "ticks_per_slot sensor_delay_ticks",
    "on_grid reports_progress has_sensors",
)
# `previous` is the segment before. The legs that wait for it come in two lists: those that need it to succeed first.
LEG = Fields("overhead_s", "gpus previous first_next end_dependent end_next")
NODE = Fields("idle_w host_w host_idle_w limit_c resting_air_c initial_heat_k", "site rack gpus first_fan")
SLOT = Fields("supply_c cooling usual_cooling price carbon cap_w empty_w inlet_limit_c")  # cooling is watts a watt

RUN = Fields(
    "now_s changed_s next_start_s failure_s repaired_s"
    " energy_j cost carbon peak_c peak_w over_limit_s over_inlet_s over_cap_s over_cap_w downtime_s blind_s",
    "tick slot open_legs ready running asking failed_node noise logged",
    "is_begun is_over is_tick is_due is_stale",  # stale: the loads must be summed again
)
LEG_STATE = Fields(
    "factor delay_s left_s share_left throttled_s"
    " launched_s start_s stop_s"  # when its batch job began, when its work did, and when that ended
    " done_s",  # when its job's work was complete
    "status waits point",
    "is_throttled is_killed is_cancelled",
)
NODE_STATE = Fields(
    "r_k_per_w r_fast_k_per_w tau_s tick_decay offset_k"  # as they really are
    " sink_c next_sink_c die_c power_w hottest_w steady_c leakage"
    " aged_s cycles ageing ageing_c turn_c",
    "fan busy_gpus depth",
    "is_used",
)
RACK_STATE = Fields("power_w next_w warming_k")
SITE_STATE = Fields("air_c power_w inlet_c failure_s")
SWITCH = Fields("time_s", "leg point")


class World(NamedTuple):
    """What all runs share."""

    setting: Array  # [1]
    legs: Array
    nexts: Array  # the legs that wait for each
    nodes: Array
    slots: Array  # [site, slot]; the last holds for ever
    warming_k_per_w: Array  # [rack that draws, rack whose inlet warms], over all sites
    background_racks: Array
    background_w: Array  # [slot, entry of background_racks]
    planned_fans: Array  # [slot, node], or empty


class State(NamedTuple):
    """Of one run; or with a leading axis, of several."""

    run: Array  # [1]
    legs: Array
    nodes: Array
    racks: Array
    sites: Array
    ready: Array  # leg numbers: the first `run.ready` wait only for their time
    running: Array  # likewise
    claims: Array  # of the running legs of one site
    leg_claims: Array  # [leg]: the last that each has made
    marks: Array  # [node]: scratch space for sharing the limits
    stacks: Array  # [node, STACK]
    sinks_c: Array  # [tick, node]: a ring, for late sensors
    drift_k: Array  # [site, draw]
    price_factors: Array  # [site, hour]
    tokens: Array  # what the policy sees of the leg that is asking
    order: Array  # [2]: its answer
    log: Array  # every running leg's point at every decision, while it has room
