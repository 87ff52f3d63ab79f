"""Islands on a real Dask cluster of local processes."""

import os
import signal
import socket
import threading
import time

import pytest

import pulseplan as pp

from plain_campaign import crowded_campaign

distributed = pytest.importorskip("distributed", reason="the cluster extra is not installed")
pytestmark = pytest.mark.usefixtures("_compiled")
PURE = {"seeding": False, "local_search": False}


@pytest.fixture
def cluster():
    settings = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster:
        yield cluster


def kill_a_busy_worker(cluster, killed):
    for _ in range(20_000):
        for worker in list(cluster.scheduler.workers.values()):
            if any("run_epoch" in str(task.key) for task in list(worker.processing)):
                os.kill(cluster.workers[worker.name].pid, signal.SIGKILL)
                killed.append(worker.name)
                return
        time.sleep(0.001)


@pytest.mark.parametrize("solver", ["ga", "aco"])
def test_killing_a_worker_does_not_change_the_plan(solver, cluster):
    campaign, settings = crowded_campaign(60), {"iterations": 10, "scheduler": cluster.scheduler_address} | PURE
    calm, killed = pp.plan(campaign, solver, **settings), []
    killer = threading.Thread(target=kill_a_busy_worker, args=(cluster, killed))

    def kill_after_the_first_epoch(progress):
        if progress.stage == "islands" and killer.ident is None:
            killer.start()

    shaken = pp.plan(campaign, solver, **settings, progress=kill_after_the_first_epoch)
    killer.join()
    assert killed
    assert calm.valid
    assert shaken.schedule.pulses.equals(calm.schedule.pulses)
    first = pp.plan(campaign, solver, **settings | {"iterations": 1})
    assert (calm.late_jobs, calm.value) < (first.late_jobs, first.value)


def test_with_a_time_limit_islands_report_and_checkpoint(cluster, tmp_path):
    reports, settings = [], {"scheduler": cluster.scheduler_address, "checkpoint": tmp_path / "saved"} | PURE
    assert pp.plan(crowded_campaign(), "ga", time_limit=12, progress=reports.append, **settings).valid
    reached = max(report.iteration for report in reports if report.stage == "islands")
    pp.plan(crowded_campaign(), "ga", iterations=1, progress=reports.append, checkpoint=tmp_path / "saved", **PURE)
    assert max(report.iteration for report in reports) == reached + 1


def test_a_cluster_without_workers_leaves_the_plan_to_local_search(cluster):
    cluster.scale(0)
    while cluster.scheduler.workers:
        time.sleep(0.05)
    with pytest.warns(pp.PulseplanWarning, match="no worker"):
        assert pp.plan(crowded_campaign(), "ga", time_limit=5, scheduler=cluster.scheduler_address).valid


def test_an_address_without_a_scheduler_is_an_error():
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        with pytest.raises(pp.InputError, match="no Dask scheduler answers"):
            pp.plan(crowded_campaign(), "ga", time_limit=4, scheduler=f"tcp://127.0.0.1:{own.getsockname()[1]}")


def test_a_comparison_on_workers_survives_the_loss_of_one(cluster, tmp_path):
    def dies_once(campaign, rng, stop, progress):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return pp.plan(campaign, "easy").schedule

    campaign, settings = crowded_campaign(10), {"seeds": 2, "iterations": 1, "threads": 1}
    spread = pp.compare(campaign, ["ga", dies_once], scheduler=cluster.scheduler_address, **settings)
    assert (tmp_path / "died").exists()
    assert spread["value"].tolist() == pp.compare(campaign, ["ga", "easy"], **settings)["value"].tolist()
