"""What each lever asks of an audit and a replan, in cases that are worked out by hand."""

import math

import numpy as np
import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.models.replay.batch_jobs import batch_jobs_of

from linked_campaign import linked_campaign, to_north
from plain_campaign import HOUR_S, START, job, plain_campaign, schedule_of, starts_h

pytestmark = pytest.mark.usefixtures("_compiled")
H = HOUR_S
# `lean` is as fast as the default on half the power, and a change costs half an hour of work.
LEAN = {"speed": [0.5, 1.0], "gpu_w": [100, 300], "switch_s": 1800}
LEAN |= {"variants": {"lean": {"speed": [0.5, 1.0], "gpu_w": [50, 150]}}}


def replanned(campaign, schedule, now_h, **news):
    assert pp.replay(campaign, schedule).valid
    new = pp.replan(campaign, schedule, now_h * H, iterations=2, threads=1, **news)
    assert new.result.valid, new.result.explanation
    return new


def rows(table):
    return table.to_numpy().tolist()


def from_hour(hour, **signals):
    return pd.DataFrame({"time": [START + pd.Timedelta(hours=hour)]} | signals)


def status(*cells):
    return pd.DataFrame(cells, columns=["job", "state", "start_s", "end_s"])


class TestVariants:
    campaign = plain_campaign([job("a", 3.5 * H)], curve=LEAN)
    switching = schedule_of(("a", "n1", 0, 2 * H, 1400, "default"), ("a", "n1", 2 * H, 4 * H, 1400, "lean"))

    @pytest.mark.parametrize(("now_h", "left_h"), [(1, 2.5), (2, 2), (3, 1)])
    def test_a_change_is_charged_once_whichever_side_of_the_replan_it_is(self, now_h, left_h):
        new = replanned(self.campaign, self.switching, now_h)
        assert new.result.campaign.jobs.runtime_s[0] == pytest.approx(left_h * H)
        assert new.result.replay.makespan_s == pytest.approx((4 - now_h) * H)
        assert new.past["variant"].tolist() == ["default", "lean"][: 1 + (now_h > 2)]

    def test_a_running_job_gets_no_other_variant_for_free(self):
        new = replanned(self.campaign, schedule_of(("a", "n1", 0, 4 * H, 1400, "default")), 1, min_gain=0)
        assert set(new.result.schedule.pulses["variant"]) == {"default"}

    def test_a_lower_cap_slows_a_job_that_was_to_change_its_variant(self):
        new = replanned(self.campaign, self.switching, 1, signals=from_hour(1, power_cap_w=120))
        assert rows(new.result.schedule.pulses) == [["a", "n1", 0, 5 * H, 700, "default"]]

    def test_a_job_that_starts_after_the_change_does_not_pay_for_it(self):
        [found] = pp.audit(self.campaign, self.switching, status(("a", "done", 2 * H, 5.5 * H))).jobs.to_dict("records")
        assert (found["runtime_error"], found["predicted_gpu_kwh"]) == pytest.approx((0, 3.5 * 0.15))

    def test_an_audit_finds_the_bandwidth_that_an_overrun_took(self):
        curve = {"speed": [0.5, 1.0], "gpu_w": [100, 300], "bandwidth_gb_per_s": [30, 60]}
        box = {"gpus": 2, "bandwidth_gb_per_s": 100}
        campaign = plain_campaign([job("a", H), job("b", H)], curve=curve, node_type=box)
        schedule = schedule_of(("a", "n1", 0, H, 1400), ("b", "n1", H, 2 * H, 1400))
        found = pp.audit(campaign, schedule, status(("a", "done", 0, 1.5 * H), ("b", "done", H, 2 * H))).breaches
        assert rows(found.drop(columns="duration_s")) == [["memory_bandwidth", "n1", "modelled", H, 120, 100]]


def test_a_running_segment_keeps_its_pulses_until_it_is_told_to_stop():
    # Its mean speed would need the top clock throughout, which the cap does not allow in the third hour.
    jobs = [job("a", 3.5 * H, restart_s=0)]
    campaign = plain_campaign(jobs, signals={"power_cap_w": [300, 300, 100, 300, 300, 300, 300, 300]})
    schedule = schedule_of(("a", "n1", 0, 2 * H, 1400), ("a", "n1", 2 * H, 3 * H, 700), ("a", "n1", 4 * H, 5 * H, 1400))
    new = replanned(campaign, schedule, 1, new_jobs=pd.DataFrame([job("b", 60, deadline_s=2 * H)]))
    pulses = new.result.schedule.pulses.query("job == 'a.1'")
    assert rows(pulses) == [["a.1", "n1", 0, H, 1400], ["a.1", "n1", H, 2 * H, 700]]


def test_the_rest_of_a_pulse_may_be_shorter_than_min_pulse_s():
    campaign = plain_campaign([job("a", 3 * H, deadline_s=4 * H)], min_pulse_s=2 * H)
    new = replanned(campaign, schedule_of(("a", "n1", 0, 2 * H, 1400), ("a", "n1", 2 * H, 4 * H, 700)), 1)
    assert new.changes.empty
    waiting = plain_campaign([job("a", 2 * H)], min_pulse_s=2 * H)
    assert [each.rule for each in pp.replay(waiting, new.result.schedule).violations] == ["short_pulse"]


def test_the_heat_that_is_left_is_that_of_the_raised_fan():
    fans = [{"power_w": 10, "r_k_per_w": 0.05}]
    campaign = plain_campaign([job("a", 2 * H)], node_type={"fans": fans, "limit_c": 45})
    pulses = schedule_of(("a", "n1", 0, 2 * H, 1400)).pulses
    new = replanned(campaign, pp.Schedule.from_frame(pulses, fans=pulses.assign(level=1)), 1)
    assert new.result.campaign.cluster.nodes.initial_heat_k == pytest.approx([300 * 0.05])
    assert rows(new.result.schedule.tables["fans"]) == [["n1", 0, H, 1]]


class TestSupply:
    """The plan warms the supply by 2 K an hour, from 20 C to 26 C. A sink follows with a lag of an hour."""

    site = {"supply_range_c": [15, 26], "supply_ramp_k_per_h": 2, "cop": None}  # noqa: RUF012
    campaign = plain_campaign([job("a", 4 * H)], slots=4, nodes="n[1-2]", site=site, node_type={"tau_s": H})
    table = pd.DataFrame(
        {"site": "hall", "start_s": [0, H, 2 * H], "end_s": [H, 2 * H, 4 * H], "supply_c": [22, 24, 26]}
    )
    schedule = schedule_of(("a", "n1", 0, 4 * H, 1400), supply=table)

    def test_the_ramp_goes_on_from_where_the_supply_is(self, tmp_path):
        new = replanned(self.campaign, self.schedule, 2)
        assert new.result.replay.series["supply_c"].tolist() == [26, 26]
        new.write(tmp_path)
        assert "supply_c = 20.0\n" in (tmp_path / "campaign.toml").read_text()
        rest, pulses = pp.load(tmp_path), new.result.schedule.pulses
        assert pp.replay(rest, pp.Schedule.from_frame(pulses)).series["supply_c"].tolist() == [22, 20]
        jump = pp.Schedule.from_frame(pulses, supply=self.table.iloc[:1].assign(supply_c=20))
        assert [(each.rule, each.figure) for each in pp.replay(rest, jump).violations] == [("supply_ramp", 4)]

    def test_an_idle_sink_that_lags_behind_the_air_starts_that_much_colder(self):
        rest = replanned(self.campaign, self.schedule, 3).result.campaign
        lag_k = sum(2 * math.exp(-hours) for hours in (1, 2, 3))
        assert rest.cluster.nodes.initial_heat_k[1] == pytest.approx(26 - lag_k - 24)
        rest = replanned(self.campaign, self.schedule, 1).result.campaign
        assert rest.cluster.nodes.initial_heat_k[1] == pytest.approx(22 - 2 / math.e - 20)

    def test_signals_may_not_set_it(self):
        with pytest.raises(pp.InputError, match="the plan sets the supply of hall"):
            replanned(self.campaign, self.schedule, 1, signals=from_hour(2, supply_c=21))


@pytest.mark.parametrize("solver", ["auto", "milp"])
def test_a_sink_that_starts_cold_lets_a_job_sprint_and_no_proof_denies_it(solver):
    # The die would end the hour at 20 + 9 + 21 (1 - 1/e) = 42.3 C, and starting 8 K colder takes 8/e = 2.9 K off that.
    box = {"tau_s": H, "limit_c": 40}
    campaign = plain_campaign([job("a", H)], slots=1, node_type=box, rack={"initial_heat_k": -8})
    result = pp.plan(campaign, solver, iterations=1)
    assert (result.valid, result.value) == (True, pytest.approx(0.3))
    assert result.lower_bound <= result.value


class TestFixedStarts:
    """`vm` is fixed at 2 h, between `before` and `fixed`, on the only node. The last two hours are the cheapest."""

    jobs = (job("before", 2 * H), job("vm", H, fixed_start_s=2 * H), job("fixed", H, fixed_start_s=5 * H))
    campaign = plain_campaign(jobs, objective="cost", signals={"price_per_kwh": [1] * 6 + [0.1] * 2})
    schedule = schedule_of(
        ("before", "n1", 0, 2 * H, 1400), ("vm", "n1", 2 * H, 3 * H, 1400), ("fixed", "n1", 5 * H, 6 * H, 1400)
    )

    def starts(self, now_h, *cells):
        new = replanned(self.campaign, self.schedule, now_h, status=status(*cells))
        jobs = new.result.campaign.jobs
        starts = starts_h(new.result.replay)
        assert all(own.fixed_start_s == starts[jobs.ids[job]] * H for job, own in jobs.extras.items())
        return {name: now_h + start_h for name, start_h in starts.items()}

    def test_they_stay_at_their_time_of_day(self):
        assert self.starts(1, ("before", "running", 0, None)) == {"before": 1, "vm": 2, "fixed": 5}

    def test_one_that_has_passed_waits_only_for_its_node(self):
        late = ("before", "running", 2 * H, None), ("vm", "waiting", None, None)
        assert self.starts(3, *late) == {"before": 3, "vm": 4, "fixed": 5}

    def test_a_failed_job_starts_again_at_once(self):
        assert self.starts(3, ("before", "done", 0, 2 * H), ("vm", "failed", 2 * H, 2.5 * H)) == {"vm": 3, "fixed": 5}

    def test_one_that_cannot_be_kept_moves_with_a_warning(self):
        with pytest.warns(pp.PulseplanWarning, match="'vm' cannot keep its fixed start"):
            assert self.starts(1, ("before", "running", H, None)) == {"before": 1, "vm": 3, "fixed": 5}


class TestData:
    """`a` is sent north in the first two hours, and `b` in the third. The north can store one of them at a time."""

    jobs = (job("a", H, **{"data_gb.home": 7200}), job("b", H, **{"data_gb.home": 3600}))
    campaign = linked_campaign(jobs, north={"storage_gb": 8000})
    transfers = to_north(("a", 0, 2, 7200), ("b", 2, 3, 3600))
    schedule = schedule_of(("a", "n3", 3 * H, 5 * H, 700), ("b", "n4", 5 * H, 7 * H, 700), transfers=transfers)

    def test_a_transfer_under_way_goes_on(self):
        new = replanned(self.campaign, self.schedule, 1, new_jobs=pd.DataFrame([job("c", 60)]))
        assert rows(new.result.schedule.tables["transfers"]) == rows(to_north(("a", 0, 1, 3600), ("b", 1, 2, 3600)))

    def test_data_that_has_arrived_is_not_sent_again_but_takes_storage(self, tmp_path):
        new = replanned(self.campaign, self.schedule, 4)
        assert not new.result.schedule.tables
        new.write(tmp_path)
        rest, together = pp.load(tmp_path), schedule_of(("a", "n3", 0, H, 700), ("b", "n4", 0, 2 * H, 700))
        assert [(each.rule, each.figure) for each in pp.replay(rest, together).violations] == [("storage", 10800)]

    def test_a_job_can_still_run_where_its_data_came_from(self):
        new = replanned(self.campaign, self.schedule, 3, down="n[3-4]")
        assert set(new.result.schedule.pulses["nodes"]) <= {"n1", "n2"}
        assert not new.result.schedule.tables

    def test_an_audit_finds_the_storage_that_an_overrun_took(self):
        overrun = status(("a", "done", 3 * H, 6 * H), ("b", "done", 5 * H, 7 * H))
        found = pp.audit(self.campaign, self.schedule, overrun).breaches
        assert rows(found[["rule", "where", "peak", "limit"]]) == [["storage", "north", 10800, 8000]]

    @pytest.mark.parametrize("solver", ["auto", "milp"])
    def test_the_solvers_and_the_bound_read_what_was_sent_and_a_fixed_site(self, solver):
        sent = job("a", H, sent_to="North", **{"data_gb.home": 36000, "sent_gb.home": 32400})
        campaign = linked_campaign([sent, job("b", H, fixed_site="home")], slots=3)
        result = pp.plan(campaign, solver, iterations=2)
        assert (result.valid, result.value) == (True, pytest.approx(0.2 * 0.1 + 0.2 * 0.4))
        assert rows(result.schedule.tables["transfers"]) == rows(to_north(("a", 0, 1, 3600)))
        assert result.lower_bound <= result.value

    @pytest.mark.parametrize(
        ("cells", "cause"),
        [
            ({"fixed_site": "nord"}, "is not a site"),
            ({"data_gb.home": 5, "sent_gb.home": 1}, "has no destination"),
            ({"data_gb.home": 5, "sent_gb.home": 6, "sent_to": "north"}, "more than the job has there"),
            ({"sent_to": "north"}, "for a job without data"),
            ({"data_gb.home": 5, "divisible": True, "fixed_site": "home"}, "for a divisible job"),
            ({"data_gb.home": 9000, "fixed_site": "north"}, "change its fixed_site"),
        ],
    )
    def test_columns_that_make_no_sense_are_refused(self, cells, cause):
        with pytest.raises(pp.InputError, match=cause):
            linked_campaign([job("a", H, **cells)], north={"storage_gb": 8000})


class TestPieces:
    def test_the_parts_of_a_divisible_job_keep_their_site_share_deadline_and_child(self, tmp_path):
        scan = job("scan", 4 * H, divisible=True, deadline_s=4 * H, **{"data_gb.home": 14400})
        campaign = linked_campaign([scan, job("sum", H, after="scan")])
        pulses = ("scan", "n1", 0, 3 * H, 1400), ("scan", "n3", 2 * H, 3 * H, 1400), ("sum", "n3", 3 * H, 5 * H, 700)
        schedule = schedule_of(*pulses, transfers=to_north(("scan", 0, 2, 3600)))
        replanned(campaign, schedule, 1, new_jobs=pd.DataFrame([job("plot", 60, after="scan")])).write(tmp_path)
        again = replanned(pp.load(tmp_path), pp.read_schedule(tmp_path / "schedule.csv"), 0, down="n3").result
        jobs = again.campaign.jobs
        assert jobs.ids == ("scan.home", "scan.north", "sum", "plot")
        assert jobs.after == ((), (), (0, 1), (0, 1))
        np.testing.assert_allclose([jobs.runtime_s[:2], jobs.deadline_s[:2]], [[2 * H, H], [3 * H, 3 * H]])
        parts = {each.id: (each.share, each.nodes) for each in batch_jobs_of(again.campaign, again.replay)}
        assert (parts["scan.home"], parts["scan.north"]) == ((0.75, ["n1"]), (0.25, ["n4"]))
        assert again.schedule.tables["transfers"]["size_gb"].tolist() == [1800]

    def test_a_segment_stays_with_its_checkpoint_however_cheap_the_other_site_is(self):
        campaign = linked_campaign([job("a", 2 * H, restart_s=0)])
        schedule = schedule_of(("a", "n1", 0, H, 1400), ("a", "n1", 2 * H, 3 * H, 1400))
        assert set(replanned(campaign, schedule, 1, min_gain=0).result.schedule.pulses["nodes"]) <= {"n1", "n2"}

    def test_new_jobs_are_cut_and_divided(self):
        limit = {"max_walltime_s": 2 * H}
        campaign = linked_campaign([job("a", H)], home=limit, north=limit)
        new_jobs = [
            job("cut", 3 * H, Restart_S=0),
            job("scan", 3 * H, divisible=True, **{"data_gb.home": 200, "data_gb.north": 100}),
        ]
        new = replanned(campaign, schedule_of(("a", "n3", H, 2 * H, 1400)), 1, new_jobs=pd.DataFrame(new_jobs))
        ids = {each.id for each in batch_jobs_of(new.result.campaign, new.result.replay)}
        assert ids >= {"a", "cut.1", "cut.2", "scan.home", "scan.north"}
        assert rows(new.changes[["job", "change"]]) == [["cut", "new"], ["scan", "new"]]

    def test_a_new_job_that_is_too_long_beside_its_data_has_some_of_that_sent_away(self):
        limit = {"max_walltime_s": 2 * H}
        campaign = linked_campaign([job("a", H)], home=limit, north=limit)
        scan = pd.DataFrame([job("scan", 3 * H, divisible=True, **{"data_gb.home": 300})])
        new = replanned(campaign, schedule_of(("a", "n3", H, 2 * H, 1400)), 1, new_jobs=scan)
        assert 100 <= new.result.schedule.tables["transfers"]["size_gb"].sum() <= 200
