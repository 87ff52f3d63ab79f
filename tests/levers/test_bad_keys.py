"""Bad values of the levers' keys and columns, and tables as users save them."""

import pytest

import pulseplan as pp

from plain_campaign import HOUR_S, job, plain_campaign


@pytest.mark.parametrize(
    ("kind", "old", "new", "says"),
    [
        ("width", "2=1.8", "2", "line 2, column widths.*no speed-up for 2 nodes"),
        ("width", "2=1.8", '"2,4"', "column widths.*spaces between"),
        ("width", "2=1.8", "2=0", "column widths.*above 0"),
        ("width", "2=1.8", "1=2 2=3", "column widths.*own 1 node"),
        ("width", "2=1.8", "2=1.8 2=1.9", "column widths.*once each"),
        ("width", ",300,", ",-1,", "line 3, column restart_s.*negative"),
        ("width", ",300,", ",,", "column restart_command.*without restart_s"),
        ("width", "6900,,,300", "16900,,,10800", "job long would spend all of max_walltime_s"),
        ("width", "6480", "64800", "job urgent takes 36000 s at top speed, past max_walltime_s"),
        ("width", "max_walltime_s = 10800", "max_walltime_s = 3", "max_walltime_s.*less than a slot"),
        ("width", "max_walltime_s", "max_wall_time_s", "did you mean 'max_walltime_s'"),
        ("memory", "speed = [1.25]", "speed = [1.25, 2]", "variants.prefetch.speed: 2 entries for 1 clocks"),
        ("memory", "gpu_w = [220]", "", "variants.prefetch.gpu_w: this key is missing"),
        ("memory", "bandwidth_gb_per_s = [70]", "", "variants.prefetch.bandwidth_gb_per_s: this key is missing"),
        ("memory", "variants.prefetch", 'variants."a b"', "could not read this name"),
        ("memory", "variants.prefetch", "variants.default", "the app's own figures"),
        ("memory", "switch_s = 60", "switch_s = -1", "switch_s.*at least 0"),
        ("memory", "bandwidth_gb_per_s = 100", "bandwidth_gb_per_s = 20", "job quick needs more memory bandwidth"),
        ("fans", "r_k_per_w = 0.12", "r_k_per_w = 0.2", r"fans\[1\].*lower r_k_per_w"),
        ("fans", "power_w = 120", "power_w = 10", r"fans\[2\].*more watts"),
        ("fans", "power_w = 40", "power = 40", "did you mean 'power_w'"),
        ("cooling", "[15, 27]", "[27, 15]", "supply_range_c: this is no range"),
        ("cooling", "[15, 27]", "[18, 27]", "leaves out the site's supply_c"),
        ("cooling", "supply_range_c = [15, 27]", "", "supply_range_c: this key is missing"),
        ("cooling", "k_per_h = 4", "k_per_h = 0", "supply_ramp_k_per_h.*above 0"),
        ("wear", "energy_kwh = 1", "cost = 1", "weights.cost.*price_per_kwh"),
        ("wear", "energy_kwh = 1", "energy_kwh = -1", "weights.energy_kwh.*at least 0"),
        ("wear", 'objective = "weighted"', 'objective = "energy"', 'set objective = "weighted"'),
        ("wear", "life_h = 50000", "life_h = nan", "wear.life_h: nan is not a number"),
        ("fans", '"energy"', '"weighted"', "no weight is above 0"),
        ("sites", '["home", "north"]', '["home", "nort"]', r"links\[1\].sites.*did you mean 'north'"),
        ("sites", '["home", "north"]', '["home", "home"]', "two different sites"),
        ("sites", "bandwidth_gb_per_s = 1", "bandwidth_gb_per_s = 0", r"links\[1\].bandwidth_gb_per_s"),
        ("sites", "data_gb.home", "data_gb.hom", "did you mean 'data_gb.home'"),
        ("sites", "data_gb.home", "data_gb", "does not name one site"),
        ("sites", "storage_gb = 5000", 'storage_gb = "5 TB"', "storage_gb.*without quotes or a unit"),
        ("data", "true", "maybe", "column divisible.*neither true nor false"),
        ("data", "3000,600", "0,", "column divisible.*without data"),
        ("vms", "cores = 8", "", "gpus: 0 is not allowed without cores"),
        ("vms", "web,vm,1,0,4", "web,vm,1,0,9", "job web asks for 9 cores"),
        ("vms", "web,vm,1,0,4", "web,vm,1,0,", "line 2, column gpus_per_node.*GPUs or cores"),
        ("vms", "4,1000", "4,3000", "job mail asks for 4 cores of 3000 MIPS"),
        ("vms", "4,1000,0", "4,1000,10", "column fixed_start_s.*slot boundary"),
        ("vms", "speed = [1.0]", "speed = [1.0]\ngpu_w = [5]", "gpu_w: the node type has no GPUs"),
    ],
)
def test_the_refusal_names_the_place_and_the_cause(example, kind, old, new, says):
    with pytest.raises(pp.InputError, match=says):
        example(kind, (old, new))


def test_amdahl_counts_from_the_jobs_own_width(example):
    row = "urgent,sim,1,1,6480,3600,2=1.8,,./simulate,"
    header, rest = ("restart_command,", "restart_command,serial_fraction,"), ("--resume", "--resume,")
    campaign = example("width", header, rest, (row, "urgent,sim,2,1,6480,3600,1 2 3,,,,0.25"))
    assert dict(campaign.jobs.extras[0].widths) == pytest.approx({1: 0.625, 3: 1.25})


def test_a_spreadsheets_spelling_reads_the_same(example, tmp_path):
    clean = example(
        "sites",
        ("deadline_s,", "deadline_s,widths,"),
        *((f"{name},sim,1,1,3600,", f"{name},sim,1,1,3600,,") for name in ("small", "huge")),
        ("3600,3600,100", "3600,3600,2=1.5,100.5"),
    )
    (clean.folder / "jobs.csv").write_text(
        "Jobs\r\n\r\nID;App;Nodes;GPUs_per_node;Runtime_s;Deadline_s;Widths;Data_GB.Home;Divisible\r\n"
        "small;sim;1;1;3600;;;3600;FALSE\r\nhuge;sim;1;1;3600;;;7200;no\r\n;;;;;;;;\r\n"
        "urgent;sim;1;1;3600;3600;2 = 1,5;100,5;\r\n"
    )
    assert pp.load(clean.folder).jobs.extras == clean.jobs.extras


@pytest.mark.parametrize("header", ["cores", "mips", "data_gb"])
def test_a_name_that_a_trace_may_have_is_no_lever_on_a_cluster_without_it(example, header):
    with pytest.warns(pp.PulseplanWarning, match=f"not used: '{header}'"):
        assert not example("fans", ("runtime_s,command", f"runtime_s,{header}")).jobs.extras


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [{}, {"lever_columns": True}, {"lever_columns": False}])
def test_unmistakable_lever_columns_are_read_with_or_without_the_key(settings):
    jobs = [job("a", 60, widths="2=1.5", restart_s=5, restart_command="resume"), job("b", 60, fixed_start_s=HOUR_S)]
    first, second = plain_campaign(jobs, nodes="n[1-2]", **settings).jobs.extras.values()
    assert (first.widths, first.restart_s, second.fixed_start_s) == (((2, 1.5),), 5, HOUR_S)
