"""Run times that differ by node type, from the jobs table to replay and the solvers."""

import io

import numpy as np
import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.models.schedule import PULSE_COLUMNS, Schedule
from pulseplan.solvers.problem.instance import Instance

FIGURES = {"clocks_mhz": [1000], "gpu_idle_w": 0, "host_w": 0, "host_idle_w": 0, "r_fast_k_per_w": 0}
FIGURES |= {"r_k_per_w": 0, "tau_s": 1, "limit_c": 90}
SETTINGS = {
    "format": 1,
    "start": "2025-03-01T00:00:00Z",
    "slot_s": 10,
    "objective": "makespan",
    "node_types": {"old": {"gpus": 1, **FIGURES}, "H100-v1.5": {"gpus": 2, **FIGURES}},
    "apps": {"sim": {"old": {"speed": [1], "gpu_w": [100]}, "H100-v1.5": {"speed": [2], "gpu_w": [100]}}},
    "sites": {
        "hall": {
            "supply_c": 20,
            "racks": [{"name": "a", "type": "old", "nodes": "o1"}, {"name": "b", "type": "H100-v1.5", "nodes": "h1"}],
        }
    },
}


def campaign_of(columns, *rows):
    text = "\n".join([f"id,app,nodes,gpus_per_node,{columns}", *rows])
    return pp.build_campaign(SETTINGS, jobs=pd.read_csv(io.StringIO(text), dtype=str))


@pytest.fixture
def campaign():
    return campaign_of("runtime_s,Runtime S.h100-V1.5", "a,sim,1,1,30,200", "b,sim,1,1,50,", "c,sim,1,2,,80")


def test_a_blank_cell_falls_back_and_the_table_reads_back(campaign):
    for jobs in (campaign.jobs, pp.build_campaign(SETTINGS, jobs=campaign.jobs.to_frame()).jobs):
        assert jobs.runtime_on("H100-v1.5").tolist() == [200, 50, 80]
        assert jobs.runtime_on("old")[:2].tolist() == [30, 50]
        assert np.isfinite(jobs.runtime_on("old")).all()
        assert jobs.other_columns.columns.empty


@pytest.mark.parametrize(("node", "finish_s"), [("o1", 30), ("h1", 100)])
def test_replay_takes_the_run_time_of_the_node(node, finish_s):
    campaign = campaign_of("runtime_s.old,runtime_s.H100-v1.5", "a,sim,1,1,30,200")
    replays = [
        pp.replay(campaign, Schedule.from_frame(pd.DataFrame([("a", node, 0, end_s, 1000)], columns=PULSE_COLUMNS)))
        for end_s in (finish_s, finish_s - 10)
    ]
    assert (replays[0].valid, replays[0].value) == (True, finish_s)
    assert [violation.rule for violation in replays[1].violations] == ["unfinished_work"]
    assert campaign.horizon_s == 270  # 100 s on the slower node: a share of 2/3 of that, and twice the chain


def test_modes_come_quickest_first_for_each_job(campaign):
    modes = Instance(campaign).problem.modes
    assert (modes["work"] / modes["top_speed"]).tolist() == [3, 10, 2.5, 5, 4]


@pytest.mark.parametrize(
    ("columns", "cells", "message"),
    [
        ("runtime_s,runtime_s.olde", "5,5", "'olde' is not a node type.*old"),
        ("runtime_s.old", "5", "row 1: job a has no run time on the node type H100-v1.5"),
        ("runtime_s,runtime_s.H100-v1.5", ",5", "no run time on the node type old"),
        ("runtime_s,runtime_s.old", "5,0", "column runtime_s.old: '0' is not above 0"),
        ("runtime_s.old,runtime_s. old", "5,5", "same node type"),
        ("release_s", "5", "no column 'runtime_s'"),
        ("runtime_s_old,runtime_s_H100-v1.5", "5,5", "rename 'runtime_s_old' to 'runtime_s.old'"),
    ],
)
def test_errors(columns, cells, message):
    with pytest.raises(InputError, match=message):
        campaign_of(columns, f"a,sim,1,1,{cells}")


@pytest.mark.parametrize(
    ("header", "meant"),
    [
        ("runtime_s_H100-v1.5", "H100-v1.5"),
        ("runtime_s:old", "old"),
        ("runtime.old", "old"),
        ("runtime-s.old", "old"),
        ("Old Runtime", "old"),
        ("runtime_s_on_the_new_nodes", "TYPE"),
    ],
)
def test_another_spelling_of_the_column_gets_a_warning_that_names_it(header, meant):
    with pytest.warns(PulseplanWarning, match=f"not used: '{header}' .did you mean 'runtime_s.{meant}'"):
        campaign_of(f"runtime_s,{header}", "a,sim,1,1,5,5")


@pytest.mark.parametrize("header", ["old_id", "runtime_threshold"])
def test_a_column_that_is_no_run_time_of_a_type_is_carried_without_a_suggestion(header):
    with pytest.warns(PulseplanWarning, match=f"not used: '{header}'$"):
        assert list(campaign_of(f"runtime_s,{header}", "a,sim,1,1,5,5").jobs.other_columns) == [header]
