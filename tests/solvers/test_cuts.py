"""The cuts of the Lagrangian bound, against every schedule of campaigns that are drawn to need them."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest

from pulseplan.solvers.bounds.ascent import ascend
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.bounds.cuts.lateness import Allowance
from pulseplan.solvers.bounds.late_jobs import bound_value_within, least_late_jobs
from pulseplan.solvers.bounds.relaxation import Relaxation
from pulseplan.solvers.bounds.tightening import tighten
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.runtime.interface import Stop

from plain_campaign import HOUR_S, job, plain_campaign
from support import some

pytestmark = pytest.mark.usefixtures("_compiled")
SLOTS, GPUS, GPU_KW = 7, 4, 0.3
SEEDS = some(range(60), 8)
# By the cuts that it calls for: the nodes, and the widths and GPUs that jobs draw from.
KINDS = {
    "parents": (3, [1], [4]),
    "wide jobs": (4, [1, 2, 3, 3, 4], [4]),
    "shared nodes": (3, [1, 1, 2], [3, 3, 3, 2]),
    "late jobs": (2, [1, 2], [3, 4]),
}


def drawn(kind, seed):
    """Five jobs with one clock."""
    rng, (nodes, widths, gpus) = np.random.default_rng(seed), KINDS[kind]
    jobs = []
    for index, name in enumerate("abcde"):
        shape = {"nodes": rng.choice(widths), "gpus_per_node": rng.choice(gpus) if index else min(gpus)}
        jobs.append(job(name, rng.uniform(0.3, 1.8) * HOUR_S, **shape))
        if kind == "parents":
            jobs[-1]["after"] = " ".join(rng.choice(list("abcde"[:index]), min(index // 2 * 2, 2), replace=False))
        if kind == "late jobs":
            jobs[-1] |= {"deadline_s": rng.uniform(1, 4) * HOUR_S, "weight": rng.choice([0.5, 2]) if seed % 2 else 1}
    return plain_campaign(
        jobs,
        slots=SLOTS,
        nodes=f"n[1-{nodes}]",
        node_type={"gpus": GPUS, "clocks_mhz": [1400]},
        curve={"speed": [1.0], "gpu_w": [1000 * GPU_KW]},
        signals={"price_per_kwh": rng.uniform(-0.1, 1, SLOTS)},
        objective="cost",
    )


def every_schedule(campaign):
    """The value and lateness of each choice of starts for which the jobs can be given nodes, worked out by hand."""
    jobs, nodes = campaign.jobs, len(campaign.cluster.nodes)
    hours = jobs.runtime_s / HOUR_S
    slots = np.ceil(hours).astype(int)
    starts = np.array(list(itertools.product(*(range(SLOTS - own + 1) for own in slots))))
    for child, parents in enumerate(jobs.after):
        for parent in parents:
            starts = starts[starts[:, parent] + slots[parent] <= starts[:, child]]
    shares = (starts[:, :, None] + hours[:, None] - np.arange(SLOTS)).clip(0, 1)  # [schedule, job, slot]
    shares *= starts[:, :, None] <= np.arange(SLOTS)
    together = (shares > 0).transpose(0, 2, 1) @ 2 ** np.arange(len(jobs))  # [schedule, slot]: the jobs, as bits
    members = np.array(list(itertools.product([0, 1], repeat=len(jobs))))[:, ::-1]  # [bits, job]
    fitting_sets = set()
    for places in itertools.product(*(itertools.combinations(range(nodes), width) for width in jobs.nodes)):
        taken = np.array([[node in own for node in range(nodes)] for own in places]) * jobs.gpus_per_node[:, None]
        fitting_sets.add(tuple((members @ taken).max(axis=1) <= GPUS))
    fits = np.any([np.array(each)[together].all(axis=1) for each in fitting_sets], axis=0)
    prices = campaign.cluster.sites[0].price_per_kwh.at(campaign.slot_starts_s)
    lateness_s = ((starts + hours) * HOUR_S - jobs.deadline_s).clip(0)
    columns = {
        "value": shares @ prices @ (GPU_KW * jobs.nodes * jobs.gpus_per_node),
        "late_jobs": (lateness_s > 0).sum(axis=1),
        "late_weight": (lateness_s > 0) @ jobs.weight,
        "weighted_lateness_s": lateness_s @ jobs.weight,
    }
    return pd.DataFrame(columns)[fits]


def without_and_with_cuts(campaign, entries=10**6):
    relaxation, bounds = Relaxation(Instance(campaign), 1, entries), []
    dual_prices = ascend(relaxation, 120, Stop(), bounds.append)
    without = max(bounds)
    tighten(relaxation, dual_prices, Stop(iterations=6), bounds.append)
    return without, max(bounds)


@pytest.mark.parametrize("kind", ["parents", "wide jobs", "shared nodes"])
def test_cuts_raise_the_bound_but_never_past_the_optimum(kind):
    raised = 0
    for seed in SEEDS:
        campaign = drawn(kind, seed)
        optimum = every_schedule(campaign)["value"].to_numpy().min(initial=math.inf)
        without, with_cuts = without_and_with_cuts(campaign)
        _, coarse = without_and_with_cuts(campaign, entries=120)
        assert max(with_cuts, coarse) <= optimum + 1e-9
        raised += with_cuts - without > 0.5 * (optimum - without) > 0.005 * abs(optimum)
    assert raised >= len(SEEDS) / 4


def bound_within(instance, *allowance):
    certificate = Certificate()
    bound_value_within(instance, Allowance(*allowance), certificate, 1, Stop(iterations=5))
    return certificate.lower_bound


def test_an_allowance_of_lateness_raises_the_bound_but_never_past_a_schedule_within_it():
    raised_by_weight = raised_by_lateness = proved_late = 0
    for seed in SEEDS:
        campaign = drawn("late jobs", seed)
        instance, schedules = Instance(campaign), every_schedule(campaign)
        if schedules.empty:
            continue
        weight, lateness_s = min(zip(schedules["late_weight"], schedules["weighted_lateness_s"], strict=True))
        within = schedules[schedules["late_weight"] <= weight]
        by_weight, by_both = bound_within(instance, weight), bound_within(instance, weight, lateness_s)
        least = least_late_jobs(instance, 1, Stop(iterations=5))
        assert by_weight <= within["value"].min() + 1e-9
        assert by_both <= within["value"][within["weighted_lateness_s"] <= lateness_s].min() + 1e-9
        assert least <= schedules["late_jobs"].min()
        # Each counts only if it passes a schedule that lies beyond the allowance.
        raised_by_weight += by_weight > schedules["value"].min()
        raised_by_lateness += by_both > within["value"].min()
        proved_late += least == schedules["late_jobs"].min() > 0
    assert min(raised_by_weight, raised_by_lateness, proved_late) >= len(SEEDS) / 8


def hourly(jobs, prices, **settings):
    signals = {"price_per_kwh": prices}
    return plain_campaign(jobs, slots=len(prices), signals=signals, objective="cost", **settings)


def test_a_job_waits_for_every_parent():
    # If `c` need wait only for `b`, it shares the cheap second hour with `a`.
    jobs = [job("a", HOUR_S / 2, nodes=3), job("b", HOUR_S / 2), job("c", HOUR_S / 2, nodes=3, after="a b")]
    without, with_cuts = without_and_with_cuts(hourly(jobs, [5, 1, 9], nodes="n[1-9]"))
    assert (without, with_cuts) == pytest.approx((0.1 * (3 + 5 + 3), 0.1 * (15 + 5 + 3)), 1e-3)


def test_wide_jobs_exclude_each_other():
    jobs = [job("a", HOUR_S / 2, nodes=3), job("b", HOUR_S / 2, nodes=3)]
    without, with_cuts = without_and_with_cuts(hourly(jobs, [1, 2], nodes="n[1-5]"))
    assert (without, with_cuts) == pytest.approx((0.1 * (5 + 2), 0.1 * (3 + 6)), 1e-3)


@pytest.mark.parametrize(
    ("node_gpus", "sizes", "moved_gpus"), [(4, [3, 3, 3, 2, 1], 2), (8, [3] * 7 + [1], 3), (8, [6, 6, 6, 3, 1], 3)]
)
def test_jobs_must_fit_on_their_nodes_and_not_just_in_the_pool(node_gpus, sizes, moved_gpus):
    # The three nodes have enough GPUs for all in the cheap hour, but one job of several GPUs finds no node.
    jobs = [job(f"j{index}", HOUR_S / 2, gpus_per_node=gpus) for index, gpus in enumerate(sizes)]
    without, with_cuts = without_and_with_cuts(hourly(jobs, [1, 2], nodes="n[1-3]", node_type={"gpus": node_gpus}))
    assert (without, with_cuts) == pytest.approx((0.1 * sum(sizes), 0.1 * (sum(sizes) + moved_gpus)), 1e-2)
