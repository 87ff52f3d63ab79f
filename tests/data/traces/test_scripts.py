"""Importing batch scripts. Expected sizes and indices follow the manual pages of sbatch and qsub."""

from pathlib import Path

import pytest

import pulseplan as pp
from pulseplan.data.traces import import_jobs

from plain_campaign import job, plain_campaign

LIMIT = "#SBATCH -t 10"
ONE_GPU = "#SBATCH -t 10 -G 1"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script(name, *lines):
    path = Path("scripts", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(["#!/bin/bash", *lines, "true", ""]))
    return path


def table(paths="scripts", **options):
    return import_jobs(paths, **{"app": "work"} | options).jobs.set_index("id")


def loaded(jobs):
    """The jobs of a campaign with this table, which is only built if each script agrees with its rows."""
    rows = jobs.reset_index().assign(app=job("any", 1)["app"]).to_dict("records")
    return plain_campaign(rows, nodes="n[1-4]", node_type={"gpus": 4}).jobs


def parents(jobs, column):
    return {job: cell.split() for job, cell in jobs[column].dropna().items()}


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ("--gres=gpu", (1, 1)),
        ("--gres=gpu:a100", (1, 1)),
        ("-N2 --gres=tmp:1,gpu:a100:3", (2, 3)),
        ("--nodes 2-4 --gpus-per-node=v100:2", (2, 2)),
        ("-G 3", (1, 3)),
        ("--gpus=a100:8", (2, 4)),
        ("--gpus=6", (2, 3)),
        ("-N 4 --gpus=8", (4, 2)),
        ("-N 1-4 --gpus=12", (3, 4)),
        ("--gpus=6 --gpus-per-node=2", (3, 2)),
        ("-N 3 --gpus-per-task=1", (3, 1)),
        ("-n 8 --gpus-per-task=1", (2, 4)),
        ("-n 4 --gpus-per-task=3", (4, 3)),
        ("--gpus=8 --gpus-per-task=2", (2, 4)),
        ("-N 2 --tasks-per-node=2 --gpus-per-task=2", (2, 4)),
        ("-n 6 --ntasks-per-node=2 --gpus-per-task=1", (3, 2)),
        ("-n 5 --ntasks-per-node=2 --gres=gpu:1", (3, 1)),
        ("-n 2 --tres-per-task=gres/gpu=2", (1, 4)),
        ("-n 16 --ntasks-per-gpu=2", (2, 4)),
        ("--sockets-per-node=2 --gpus-per-socket=1", (1, 2)),
        ("-N 2 --gpus-per-task=1 --gpus-per-node=4", (2, 4)),
        ("-N 1 -n 2 --gres=gpu:4 --gpus-per-task=1", (1, 4)),
        ("--gres=gpu:a100_3g.20gb:1", (1, 1)),
        ("-N 2 --exclusive", (2, 4)),
        ("--exclusive --gres=gpu:1", (1, 4)),
        ("-N 1 --gres=gpu:4 -N 3 --gres=gpu:2", (3, 2)),  # the last one counts
    ],
)
def test_every_way_to_ask_for_gpus_gives_a_row_that_a_campaign_takes(options, size):
    script("a.sh", LIMIT, f"#SBATCH {options}")
    jobs = loaded(table(gpus_per_node=4))
    assert (jobs.nodes[0], jobs.gpus_per_node[0], jobs.runtime_s[0], jobs.time_limit_s[0]) == (*size, 600, 600)


@pytest.mark.parametrize(
    ("options", "given", "size"),
    [
        ("--gres=gpu:8", {}, (1, 8)),  # the script knows its nodes better than a default does
        ("-n 1 --gpus=8", {}, (1, 8)),
        ("--gpus=8", {"gpus_per_node": 8}, (1, 8)),
        ("-n 12 -c 8 --gres=gpu:2", {"processors_per_node": 32}, (3, 2)),
    ],
)
def test_the_size_of_a_node_decides_only_what_the_script_leaves_open(options, given, size, notes):
    script("a.sh", LIMIT, f"#SBATCH {options}")
    assert tuple(table(**given).loc["a", ["nodes", "gpus_per_node"]]) == size
    assert "rests on" not in notes()


def test_assumed_sizes_are_named(notes):
    script("cpu.sh", LIMIT)
    script("wide.sh", LIMIT, "#SBATCH --gpus=8")
    assert table()["gpus_per_node"].to_dict() == {"cpu": 1, "wide": 4}
    assert "cpu.sh: no GPU is asked for" in notes()
    assert "wide.sh: the size rests on nodes of 4 GPUs" in notes()
    assert table(gpu_only=True).index.tolist() == ["wide"]


@pytest.mark.parametrize(
    ("indices", "tasks"),
    [("3", [3]), ("0-2", [0, 1, 2]), ("1-8:3,1", [1, 4, 7]), ("9,1,5-7:2%0", [1, 5, 7, 9]), ("[2-3]", [2, 3])],
)
def test_each_task_of_an_array_is_a_job(indices, tasks):
    script("a.sh", ONE_GPU, f"#SBATCH --array={indices}")
    jobs = loaded(table())
    assert list(jobs.ids) == [f"a_{task}" for task in tasks]
    assert jobs.other_columns["array_task"].tolist() == list(map(str, tasks))
    assert not any(jobs.after)


@pytest.mark.parametrize(
    "lines",
    [
        [ONE_GPU, "#SBATCH -a 1-9:2%2"],
        ["#PBS -l select=1:ngpus=1,walltime=600", "#PBS -J 1-9:2%2"],
        ["#PBS -W max_run_subjobs=2", "#PBS -J 1-9:2", "#PBS -l ngpus=1 -l walltime=10:00"],
    ],
)
def test_a_throttle_orders_tasks_without_making_one_need_another(lines):
    script("a.sh", *lines)
    jobs = loaded(table())
    assert jobs.after == ((), (), (0,), (1,), (2,))
    assert not any(map(jobs.must_succeed, range(5)))
    assert jobs.runtime_s.tolist() == [600] * 5


def test_dependencies_between_scripts_become_columns():
    script("prepare.sh", ONE_GPU, "#SBATCH -J setup")
    script("train.sh", ONE_GPU, "#SBATCH -a 1-2 -d afterok:setup:4711")
    script("score.sh", ONE_GPU, "#SBATCH -a 2 --dependency=aftercorr:train.sh")
    script("tidy.pbs", "#PBS -l walltime=60,select=2:ngpus=1", "#PBS -W depend=afterany:train,afterok:12.server")
    script("report.sh", ONE_GPU, "#PULSEPLAN after=score,train after_any=tidy")
    jobs = table()
    assert parents(jobs, "after") == {
        "report": ["score_2", "train_1", "train_2"],
        "score_2": ["train_2"],
        "train_1": ["prepare"],
        "train_2": ["prepare"],
    }
    assert parents(jobs, "after_any") == {"report": ["tidy"], "tidy": ["train_1", "train_2"]}
    assert loaded(jobs).dependency_columns()["after_any"] == jobs["after_any"].fillna("").tolist()


def test_singletons_wait_for_all_earlier_jobs_of_their_name():
    for name, options in {"s1": "", "s2": "", "s3": "-d singleton", "s10": "-d singleton -a 0-1"}.items():
        script(f"{name}.sh", ONE_GPU, f"#SBATCH -J chain {options}")
    script("s4.sh", ONE_GPU, "#SBATCH -d singleton")
    assert parents(table(), "after_any") == {"s3": ["s1", "s2"], "s10_0": ["s3"], "s10_1": ["s10_0"]}


def test_a_name_that_several_folders_have_means_the_scripts_own_folder():
    paths = [
        script(f"{run}/{name}.sh", ONE_GPU, line)
        for run in "ab"
        for name, line in (("first", ""), ("second", "#PULSEPLAN after=first"))
    ]
    expected = {f"scripts/{run}/second.sh": [f"scripts/{run}/first.sh"] for run in "ab"}
    assert parents(table(paths), "after") == expected
    with pytest.raises(pp.InputError, match=r"may be scripts/a/first\.sh or scripts/b/first\.sh"):
        table([*paths, script("last.sh", ONE_GPU, "#PULSEPLAN after=first")])


def test_comments_override_what_is_given_for_all():
    script("a.sh", ONE_GPU, "#PULSEPLAN app=own runtime=4m", "echo", "# pulseplan: --deadline=2h  # a remark")
    script("b.sh", ONE_GPU, "# pulseplan plans this job")
    script("c.sh", "#SBATCH -G 1", "#PULSEPLAN runtime=1:30:00 deadline=2030-01-02T08:00")
    jobs = table(deadline="1d", timezone="Europe/Berlin").astype(object).fillna(0)
    assert jobs[["app", "runtime_s", "time_limit_s", "deadline_s", "deadline"]].to_numpy().tolist() == [
        ["own", 240, 600, 7200, 0],
        ["work", 600, 600, 86_400, 0],
        ["work", 5400, 0, 0, "2030-01-02T07:00:00+00:00"],
    ]
    assert table(deadline="2031-01-01")["deadline"].fillna("").str[:4].tolist() == ["", "2031", "2030"]


def test_only_a_folders_batch_scripts_count_and_each_once(notes):
    text = script("a.sh", ONE_GPU).read_text()
    for copy in ("a.sh~", "a.sh.bak2", "slurm-7.out", "a.sh.o7", ".a.sh.swp"):
        Path("scripts", copy).write_text(text)
    Path("scripts/windows.sh").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    Path("scripts/weights.bin").write_bytes(bytes(range(256)))
    script("helper.sh")
    result = import_jobs(["scripts", "scripts/../scripts/a.sh"], app="work")
    assert (result.jobs["id"].tolist(), result.skipped, result.read) == (["a", "windows"], {"not_a_job": 6}, 8)
    assert "scripts/helper.sh" in notes()
    assert "weights" not in notes()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("#SBATCH --time=unlimited", "no time limit"),
        ("#SBATCH -N 2 -G 5", "cannot be spread evenly"),
        ("#SBATCH --gres=gpu:$COUNT", "no number of GPUs"),
        ("#SBATCH --gpus", "no number of GPUs"),
        ("#SBATCH --gpus-per-node=2.0", "no number of GPUs"),
        ("#SBATCH hetjob", "outside the plan"),
        ("#PULSEPLAN app=a,runtime=5m", "no setting"),
        ("#SBATCH -N 0", "no number of nodes"),
        ("#SBATCH -a 3-1", "no list of indices"),
        ("#SBATCH -a 1-4%x", "no list of indices"),
        ("#SBATCH -a 1-4:0", "no list of indices"),
        ("#SBATCH -a 0-999999999", "past the limit"),
        ("#SBATCH -a 0-2999 -d afterok:many", "past the limit"),
        ("#SBATCH -a 2999-3000 -d aftercorr:many", "other indices"),
        ("#SBATCH -d afterok:$FIRST", "does not fill in variables"),
        ("#SBATCH -d afterok:mani", "'many'"),
        ("#SBATCH -d afternotok:many", "use afterok or afterany"),
        ("#SBATCH -d afterall:12", "no kind of dependency"),
        ("#SBATCH --begin=16:00", "chooses the start"),
        ("#PULSEPLAN after=bad", "waits for scripts/bad.sh"),
        ("#PULSEPLAN runtime=90", "no unit"),
        ("#PULSEPLAN dedline=2h", "'deadline'"),
        ("#PULSEPLAN app compute", "no setting"),
    ],
)
def test_a_bad_script_is_named_with_the_cause(line, cause):
    script("many.sh", ONE_GPU, "#SBATCH -a 0-2999")
    script("bad.sh", ONE_GPU, line)
    with pytest.raises(pp.InputError) as error:
        table()
    assert str(error.value).startswith("scripts/bad.sh")
    assert cause in str(error.value)


def test_a_filter_may_not_drop_a_job_that_another_waits_for():
    script("a.sh", LIMIT)
    script("b.sh", ONE_GPU, "#PULSEPLAN after=a")
    with pytest.raises(pp.InputError, match="leave out 'a'"):
        table(gpu_only=True)


@pytest.mark.parametrize(
    ("edit", "cause"), [("-a 1-5", "array=1-5"), ("-a 1-3%1", "array=1-3%1"), ("-a 1-3 -d afterok:b", "'afterok:b'")]
)
def test_a_script_that_has_outgrown_its_table_is_refused(edit, cause):
    script("a.sh", ONE_GPU, "#SBATCH -a 1-3")
    jobs = table()
    script("a.sh", ONE_GPU, f"#SBATCH {edit}")
    with pytest.raises(pp.InputError, match=cause):
        loaded(jobs)


def test_a_row_must_stand_for_a_task_of_the_array():
    script("a.sh", ONE_GPU, "#SBATCH -a 1-3")
    with pytest.raises(pp.InputError, match="has no task '4'"):
        loaded(table().assign(array_task=["1", "2", "4"]))


@pytest.mark.parametrize(
    ("resources", "size"), [("ngpus=8,wd", (2, 4)), ("ngpus=3", (1, 3)), ("select=2,place=scatter:exclhost", (2, 4))]
)
def test_pbs_sizes_without_gpus_in_a_chunk(resources, size):
    script("a.sh", f"#PBS -l walltime=60,{resources}")
    jobs = loaded(table())
    assert (jobs.nodes[0], jobs.gpus_per_node[0]) == size


def test_slack_counts_the_jobs_that_come_first():
    script("a.sh", ONE_GPU, "#PULSEPLAN after=./b.sh")
    script("b.sh", ONE_GPU, "#SBATCH -a 1-3%2")
    assert table(slack=2)["deadline_s"].to_dict() == {"a": 3600, "b_1": 1200, "b_2": 1200, "b_3": 2400}


def test_a_number_that_is_also_a_scripts_name_is_not_taken_for_a_batch_id():
    script("01.sh", ONE_GPU)
    script("02.sh", ONE_GPU, "#SBATCH -d afterok:01")
    with pytest.raises(pp.InputError, match="may be a batch id or scripts/01"):
        table()


@pytest.mark.parametrize(
    ("line", "note"),
    [("set -e\n#SBATCH -N 4", "ignored"), ("  #SBATCH -N 4", "ignored"), ("#SBATCH -n 256", "--processors-per-node")],
)
def test_a_script_that_may_mean_more_nodes_gets_a_warning(line, note, notes):
    script("a.sh", ONE_GPU, line)
    assert table()["nodes"].tolist() == [1]
    assert note in notes()
