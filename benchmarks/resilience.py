"""Plans and controllers under errors, and what any schedule can save.

    uv run python benchmarks/resilience.py [PART ...] [--campaigns NAME ...] [--time-limit S] [--seed N]

defaults     The default plan under the default export, against the top clock, with errors of 10% and 30% and 3 K.
shared       The default export while other users take 30% of the node-hours, against the top clock.
controllers  Baselines, the plan with each controller, and the robust plan, in the same 40 disturbed runs.
matching     The robust plan when it is asked for only 98% as many deadlines as the top clock meets in those runs.
savings      Energy against the top clock for three kinds of work, beside the provable limit.
training     Train the learned controller again, and examine it beside the shipped weights. Needs the rl extra.

In the disturbed runs the cluster is shared, so the scheduler places the jobs, and they report no progress. The robust
plan of `controllers` is asked for 98% of deadlines. The learned controller saw none of these campaigns in training.
Figures vary a little from one plan to the next.

In `savings`, the jobs of kth-200 run as DGEMM, as their own mix of six apps, or as STREAM. The whole facility is taken
over the campaign's horizon.
"""

import tempfile
import time
import warnings
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from command_line import run_parts

import pulseplan as pp
from pulseplan.data.examples import write_example
from pulseplan.models.control.layout import FOLLOW
from pulseplan.models.control.policy import Policy
from pulseplan.models.intervals import half_width
from pulseplan.models.replay.result import stays_of
from pulseplan.models.simulation.candidates import pool_of
from pulseplan.models.simulation.control_options import ControlOptions
from pulseplan.models.simulation.scenario import Scenario
from pulseplan.resilience.simulating import simulation_of
from pulseplan.solvers.runtime.threads import default_threads
from pulseplan.solvers.simulating.running import simulate_runs

from reference_campaigns import CAMPAIGNS

ERRORS, RUNS, DEADLINE_SHARE = pp.Disturbances(runtime_error=0.1, thermal_error_k=3), 40, 0.98
CONTROLLERS = ("follow", "thermostat", "tracker", "learned")
KINDS = {"Compute-bound": ["dgemm"], "Mixed": None, "Memory-bound": ["stream"]}  # None keeps the campaign's six apps
LIMITS_C = (80, 100)  # the campaign's own, which holds its baseline back, and one that never binds


def print_row(*cells, is_heading=False):
    print("| " + " | ".join(cells) + " |" + ("\n" + "| --- " * len(cells) + "|") * is_heading, flush=True)


def with_interval(figures, style):
    return f"{figures.mean():{style}} ± {half_width(np.asarray(figures)):{style}}"


def load(name):
    with tempfile.TemporaryDirectory() as folder:
        return pp.load(write_example(Path(folder)) if name == "cosmology" else CAMPAIGNS / name)


@cache
def default_plan(name, time_limit, seed):
    return pp.plan(load(name), time_limit=time_limit, seed=seed)


def defaults(options):
    figures = ("Deadlines met, %", "Jobs killed", "Runs throttled", "Runs over the cap", "Saving kept")
    print_row("Campaign", "Run-time error", "Schedule", *figures, is_heading=True)
    for name, error in product(options.campaigns, (0.1, 0.3)):
        plan = default_plan(name, options.time_limit, options.seed)
        top, errors = pp.plan(plan.campaign, "easy"), pp.Disturbances(runtime_error=error, thermal_error_k=3)
        simulate = partial(pp.simulate, plan.campaign, disturbances=errors, runs=RUNS, seed=options.seed)
        rows = {
            "Top clock": simulate_top_clock(top, errors, options.seed),
            "Default": simulate(plan.schedule),
            "Default, no sensors": simulate(plan.schedule, sensors=False),
        }
        for label, found in rows.items():
            kept = (rows["Top clock"].runs["value"].mean() - found.runs["value"].mean()) / (top.value - plan.value)
            counts = (found.runs["past_walltime"].sum(), found.throttled_runs, found.over_cap_runs)
            met = with_interval(100 * found.runs["deadlines_met"], ".2f")
            print_row(f"`{name}`", f"{error:.0%}", label, met, *map(str, counts), f"{kept:.1%}")


def at_top_clock(scenario, *, from_release):
    """Make a scenario run each job at the top clock on any node, with no agent. The hardware throttles a hot one."""
    campaign, config = scenario.campaign, scenario.config
    for position, (job, batch_job) in enumerate(zip(config.jobs, scenario.batch_jobs, strict=True)):
        scenario.setup.candidates[position] = pool_of(campaign, batch_job)
        if from_release:
            job.launch_s = campaign.jobs.release_s[batch_job.job]
            config.pulses["point"][job.first_pulse : job.end_pulse] = job.overrun_point = job.end_point - 1


def simulate_top_clock(top, errors, seed):
    scenario = Scenario(top.campaign, top.replay, ControlOptions(FOLLOW), errors)
    at_top_clock(scenario, from_release=False)
    figures = simulate_runs(scenario, [(seed, run) for run in range(RUNS)], None, default_threads())
    return simulation_of(scenario, figures, seed)


def shared(options):
    """Each row meets the same other jobs, with the usual errors.

    "Top clock" follows the backfilling baseline, which keeps the cap and the temperatures if nothing delays it.
    "Plain sbatch" submits each job at its release, and heeds neither. A saving is against the top clock under the same
    load, and is given as a share of that without other users.
    """
    figures = ("Value", "Deadlines met, %", "Hours over the cap", "Runs throttled", "Jobs killed", "Saving kept")
    print_row("Campaign", "Other users", "Schedule", *figures, is_heading=True)
    for name in options.campaigns:
        plan = default_plan(name, options.time_limit, options.seed)
        top, savings_alone = pp.plan(plan.campaign, "easy"), {}
        for share in (0, 0.3):
            scenario = partial(Scenario, plan.campaign, disturbances=replace(ERRORS, foreign_load=share))
            rows = {
                "Top clock": scenario(top.replay, ControlOptions(FOLLOW)),
                "Plain sbatch": scenario(top.replay, ControlOptions(FOLLOW)),
                "Top clock, default export": scenario(top.replay, ControlOptions()),
                "Plan, default export": scenario(plan.replay, ControlOptions()),
                "Plan, pinned": scenario(plan.replay, ControlOptions(pins_all=True)),
            }
            at_top_clock(rows["Top clock"], from_release=False)
            at_top_clock(rows["Plain sbatch"], from_release=True)
            seeds = [(options.seed, run) for run in range(RUNS)]
            found = {label: simulate_runs(each, seeds, None, default_threads()).runs for label, each in rows.items()}
            for label, runs in found.items():
                saving = found["Top clock"]["value"].mean() - runs["value"].mean()
                kept = f"{saving / savings_alone.setdefault(label, saving):.0%}" if label.startswith("Plan") else ""
                cells = [f"{runs['value'].mean():,.0f}", with_interval(100 * runs["deadlines_met"], ".1f")]
                cells += [f"{runs['over_cap_s'].mean() / 3600:.1f}", str((runs["throttled_s"] > 0).sum())]
                print_row(f"`{name}`", f"{share:.0%}", label, *cells, str(runs["past_walltime"].sum()), kept)


class Table:
    """Schedules in the same disturbed runs, a row each, against the top clock."""

    def __init__(self, name, options):
        self.plain, self._options = default_plan(name, options.time_limit, options.seed), options
        self.campaign = self.plain.campaign
        top = pp.plan(self.campaign, "easy")
        self._saving = top.value - self.plain.value
        print(f"\n{name}: undisturbed {self.campaign.objective} {self.plain.value:.6g}, top clock {top.value:.6g}\n")
        figures = ("Energy, kWh", "Deadlines met, %", "Makespan, h", "Wear, % of top clock's", "Runs throttled")
        figures += ("Runs over the cap",)
        print_row("Schedule", "Controller", *figures, "Saving kept", is_heading=True)
        self.top_runs = None
        self.top_runs = self.add("Top clock", top, "follow")

    def add(self, label, result, controller):
        settings = {"runs": RUNS, "seed": self._options.seed, "controller": controller}
        if label == "Top clock":
            simulation = simulate_top_clock(result, ERRORS, self._options.seed)
        else:
            simulation = pp.simulate(self.campaign, result.schedule, ERRORS, **settings)
        own = simulation.runs
        base = own if self.top_runs is None else self.top_runs
        print_row(
            label,
            controller,
            with_interval(own["energy_kwh"], ",.1f"),
            with_interval(100 * own["deadlines_met"], ".2f"),
            with_interval(own["makespan_s"] / 3600, ".1f"),
            with_interval(100 * own["wear"] / base["wear"].mean(), ".1f"),
            str(simulation.throttled_runs),
            str(simulation.over_cap_runs),
            f"{(base['value'].mean() - own['value'].mean()) / self._saving:.1%}",
        )
        return own

    def add_robust(self, share, controllers):
        settings = {"deadline_share": share, "time_limit": 3 * self._options.time_limit, "seed": self._options.seed}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pp.PulseplanWarning)  # the table says what it reached
            robust = pp.plan_robustly(self.campaign, ERRORS, **settings)
        for controller in controllers:
            self.add(f"Robust, for {share:.1%}", robust, controller)
        margins = ("thermal_margin_k", "time_buffer", "cap_margin", "cap_lead_s", "cost_of_safety_share")
        print("\n" + ", ".join(f"{name} {robust.robustness[name]:.3f}" for name in margins), flush=True)


def controllers(options):
    for name in options.campaigns:
        table = Table(name, options)
        fixed_mhz = table.plain.baselines["best_fixed_clock"].clock_mhz
        table.add("Best fixed clock", pp.plan(table.campaign, "easy", clock_mhz=fixed_mhz), "follow")
        runs = {controller: table.add("Plan", table.plain, controller) for controller in CONTROLLERS}
        table.add_robust(DEADLINE_SHARE, CONTROLLERS[2:])
        for rival in ("thermostat", "tracker"):
            excess = runs["learned"] - runs[rival]
            figures = (f"{each} {with_interval(excess[each], '.2f')}" for each in ("value", "energy_kwh", "late_jobs"))
            print(f"learned less {rival}, run by run: {', '.join(figures)}", flush=True)


def matching(options):
    for name in options.campaigns:
        table = Table(name, options)
        table.add_robust(DEADLINE_SHARE * table.top_runs["deadlines_met"].mean(), ["tracker"])


def gpu_kwh(replay):
    stays = stays_of(replay)
    return float((stays.gpus * stays.gpu_w) @ (stays.end_s - stays.start_s)) / 3.6e6


def least_gpu_kwh(campaign):
    """Each job at the clock at which its GPUs spend least on a unit of work. No schedule spends less."""
    jobs = campaign.jobs
    least_w = [min((own.gpu_w / own.speed).min() for own in campaign.apps[app].values()) for app in jobs.app]
    return float((jobs.nodes * jobs.gpus_per_node * jobs.runtime_s) @ np.array(least_w)) / 3.6e6


def savings(options):
    campaign, jobs = load("kth-200"), pd.read_csv(CAMPAIGNS / "kth-200/jobs.csv")
    bases = ("GPUs alone", "Limit", "Above the empty cluster", "Limit", "Whole facility", "Limit")
    print_row("Work", "Die limit", *bases, "Late jobs (top clock)", is_heading=True)
    for limit_c, (kind, apps) in product(LIMITS_C, KINDS.items()):
        varied = pp.vary(campaign, jobs=jobs.assign(app=np.resize(apps, len(jobs))) if apps else jobs, limit_c=limit_c)
        result, top = pp.plan(varied, time_limit=options.time_limit, seed=options.seed), pp.plan(varied, "easy").replay
        # Without deadlines the bound also covers plans with late jobs.
        bound = pp.lower_bound(pp.vary(varied, jobs=jobs.assign(app=varied.jobs.app, deadline_s=None)))
        shares = [1 - each / gpu_kwh(top) for each in (gpu_kwh(result.replay), least_gpu_kwh(varied))]
        shares += [
            (top.value - each) / base for base in (top.value, top.facility_kwh) for each in (result.value, bound)
        ]
        cells = (f"{share:.1%}" for share in shares)
        print_row(kind, f"{limit_c} C", *cells, f"{result.late_jobs} ({top.late_jobs})")


def training(options):
    from pulseplan.solvers.learning.training import validate

    with tempfile.TemporaryDirectory() as folder:
        began_s = time.monotonic()
        curve = pp.train(folder, seed=options.seed + 1)  # the shipped weights have seed 0
        print(f"Trained in {(time.monotonic() - began_s) / 60:.1f} min.")
        policies = {"Trained again": Policy.read(Path(folder, "policy.npz")), "Shipped": Policy.read()}
    print_row("Policy", "Reward", "Cost ratio", "Late", is_heading=True)
    validations = {"Untrained": curve.iloc[0][["reward", "cost_ratio", "late_share"]]}
    for name, (reward, cost, late) in (
        validations | {name: validate(each, 400) for name, each in policies.items()}
    ).items():
        print_row(name, f"{reward:.3f}", f"{cost:.3f}", f"{late:.1%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (defaults, shared, controllers, matching, savings, training)}
    run_parts(__doc__, parts, ["cosmology", "kth-200", "kth-1000"], 60)
