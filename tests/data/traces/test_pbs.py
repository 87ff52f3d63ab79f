import pytest

from pulseplan.models.errors import InputError

TIMES = "ctime=1700000000 start=1700000100 end=1700000400"


def entry(kind, job_id, attributes):
    return f"11/14/2023 22:20:00;{kind};{job_id};{attributes}\n"


def test_only_records_of_a_run_that_ended_are_jobs(imported):
    result = imported(
        entry("L", "license", "floating license hour:0")
        + entry("Q", "5.head", "queue=gpu")
        + entry("S", "5.head", "ctime=1700000000 start=1700000010")
        + entry("R", "5.head", "ctime=1700000000 start=1700000010 end=1700000030")
        + entry("E", "5.head", f"{TIMES} resources_used.walltime=100:00:00")
        + entry("E", "5", f"{TIMES} resources_used.walltime=100:00:00")
        + entry("E", "6[].head", TIMES)
        + entry("E", "6[2].head", f"{TIMES} resources_used.walltime=00:00:00")
        + entry("E", "7.head", "ctime=1700000000 start=0 end=1700000400")
    )
    assert result.jobs[["id", "runtime_s"]].to_numpy().tolist() == [["5", 20], ["5-2", 360_000], ["6_2", 300]]
    assert result.skipped == {"not_a_job": 4, "no_runtime": 1, "duplicate": 1}


@pytest.mark.parametrize(
    ("attributes", "size"),
    [
        ("Resource_List.nodes=2:ppn=8:gpus=2:fast Resource_List.ncpus=1", [2, 16, 4]),
        ("Resource_List.nodes=a:ppn=4:gpus=1+b:ppn=2", [2, 6, 1]),
        ("Resource_List.select=2:ncpus=4:ngpus=1+1:ncpus=1 Resource_List.ngpus=2", [3, 9, 2]),
        ("Resource_List.select=4:ncpus=2:ngpus=1 exec_host=a/0*2+a/1*2+b/0*2+b/1*2", [2, 8, 4]),
        ("Resource_List.nodect=1:ppn=6:gpu=3:gpu", [1, 6, 3]),
        ('Resource_List.nodect=1 Resource_List.ncpus=4 Resource_List.gpu=2 account="x Resource_List.gpu=9"', [1, 4, 2]),
    ],
)
def test_sizes(records, attributes, size):
    record = records(entry("E", "1.head", f"{TIMES} {attributes}")).loc[0]
    assert record[["nodes", "processors", "gpus"]].tolist() == size


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (entry("E", "1", TIMES) + "something else\n", "line 2: not a PBS accounting record"),
        (entry("E", "1", "resources_used.walltime=long"), "line 1: 'long' is not a duration"),
        (entry("Q", "1", "queue=gpu"), "1 not_a_job; give a log in which jobs end"),
    ],
)
def test_bad_input_is_explained(imported, text, message):
    with pytest.raises(InputError, match=message):
        imported(text)


@pytest.mark.parametrize(
    ("attributes", "size"),
    [
        ("exec_vnode=(a:ncpus=6:ngpus=2)+(b:ncpus=6:ngpus=1) Resource_List.select=2:ncpus=6", [2, 12, 3]),
        ("exec_vnode=(a[0]:ncpus=2:ngpus=1+a[1]:ngpus=1) exec_host=a/0*2", [1, 2, 2]),
        ("exec_vnode=(a:ncpus=6:ngpus=4) Resource_List.select=1:ncpus=6:ngpus=1", [1, 6, 4]),
        ("exec_gpus=n7-gpu/1+n7-gpu/0+n8-gpu/0-2,5 Resource_List.nodes=2:ppn=8", [2, 16, 6]),
    ],
)
def test_the_gpus_that_a_job_got_count_before_its_request(records, attributes, size):
    record = records(entry("E", "1.head", f"{TIMES} {attributes}")).loc[0]
    assert record[["nodes", "processors", "gpus"]].tolist() == size
