"""The files of a site whose `watch` takes in jobs, and a Slurm for it that lives in the test's own process."""

import re
import time
from datetime import UTC, datetime
from pathlib import Path

from pulseplan.onsite.system import RefusedError

_NODE_TYPE = """
[node_types.{name}]
gpus = 2
clocks_mhz = [{low}, 1400]
gpu_idle_w = 0
host_w = 0
host_idle_w = 0
r_fast_k_per_w = 0.03
r_k_per_w = 0.07
tau_s = 60
limit_c = 80

[apps.sim.{name}]
speed = [0.5, 1.0]
gpu_w = [100, 300]

[[sites.hall.racks]]
name = "{name}"
type = "{name}"
nodes = "{nodes}"
"""


def write_site(prices, *, slot_s=900, prolog=True, types=(("box", "n[1-4]", 700),)):
    """Write a campaign without jobs, start or horizon, and a history. `prices` is by Unix time.

    A job takes twice as long at the low clock, on a third of the watts. Jobs named train take an hour, and probe 20 s.
    """
    site = f'supply_c = 20\ncop = inf\nsignals = "prices.csv"\nbatch = {{ prolog = {str(prolog).lower()} }}\n'
    parts = [_NODE_TYPE.format(name=name, nodes=nodes, low=low) for name, nodes, low in types]
    head = f'format = 1\nslot_s = {slot_s}\nobjective = "cost"\n[sites.hall]\n{site}'
    Path("campaign.toml").write_text("".join([head, *parts]))
    rows = (f"{datetime.fromtimestamp(at_s, UTC).isoformat()},{price}\n" for at_s, price in prices.items())
    Path("prices.csv").write_text("time,price_per_kwh\n" + "".join(rows))
    runs = [
        f"{900 + 40 * day + at}|{user}|{name}|2020-01-{day + 1:02}T00:00:00|{elapsed}|{limit}|1|gres/gpu=2\n"
        for day in range(20)
        for at, (user, name, elapsed, limit) in enumerate(
            (user, *run)
            for user in ("ann", "nobody")
            for run in (("train", "01:00:00", "02:00:00"), ("probe", "00:00:20", "00:10:00"))
        )
    ]
    Path("sacct.txt").write_text("JobID|User|JobName|Start|Elapsed|Timelimit|NNodes|AllocTRES\n" + "".join(runs))


class KilledError(BaseException):
    """Stands for a SIGKILL: nothing catches it."""


class FakeSlurm:
    """Four nodes with two GPUs each, and a clock. Jobs start and end only when they are told to.

    `changes` has each scontrol command that changed a job, and `on_change` is called before each.
    """

    def __init__(self, monkeypatch, now_s):
        self.jobs, self.changes, self.now_s, self.max_time = {}, [], now_s, "UNLIMITED"
        self.accounting, self.questions, self.on_change = None, [], lambda words: None
        monkeypatch.setattr("pulseplan.onsite.queues.run", lambda command, *_: self._run(*command))
        monkeypatch.setattr(time, "time", lambda: self.now_s)

    def submit(self, batch_id, *, held=False, **fields):
        job = {"JobArrayID": batch_id, "State": "PENDING", "SubmitTime": int(self.now_s), "UserID": 0}
        job |= {"UserName": "ann", "Name": "train", "TimeLimit": "2:00:00", "NumNodes": 1, "Partition": "gpu"}
        job |= {"tres-per-node": "gres:gpu:2", "Comment": "pulseplan", "BatchFlag": 1, "PriorityLong": 9}
        self.jobs[batch_id] = job | ({"PriorityLong": 0, "Reason": "JobHeldUser"} if held else {}) | fields

    def start(self, batch_id, nodes="n1"):
        self.jobs[batch_id] |= {"State": "RUNNING", "StartTime": int(self.now_s), "NodeList": nodes}

    def shown(self, batch_id):
        """The seconds until a job may start or "held", its time limit in minutes, and whether it has a mark."""
        job = self.jobs[batch_id]
        wait_s = max(job.get("EligibleTime", 0) - self.now_s, 0) if job["PriorityLong"] else "held"
        hours, minutes, _ = job["TimeLimit"].split(":") if ":" in job["TimeLimit"] else ("inf", 0, 0)
        return wait_s, 60 * float(hours) + float(minutes), "pulseplan:" in job["Comment"]

    def _run(self, program, *words):
        text = " ".join(words)
        if program == "squeue":
            if "--format=" in text:
                return "".join(f"{batch_id}|\n" for batch_id in self.jobs)
            fields = [field.split(":") for field in text.partition("--Format=")[2].split(",")]
            rows = ("".join(f"{job.get(name, 'N/A')}{end}" for name, end in fields) for job in self.jobs.values())
            return "".join(f"{row}\n" for row in rows)
        if program == "sacct":
            if self.accounting is None:
                raise RefusedError("sacct ended with status 1: Slurm accounting storage is disabled")
            self.questions.append(int(re.search(r"starttime=now-(\d+)", text)[1]))
            end = re.search(r"--delimiter=(\S+)", text)[1]
            return "".join("".join(f"{cell}{end}" for cell in row) + "\n" for row in self.accounting)
        if "show" in words:
            nodes = (f"NodeName=n{at} Partitions=gpu Gres=gpu:2 CPUTot=4 RealMemory=9\n" for at in range(1, 5))
            shown = {"nodes": "".join(nodes), "partitions": f"PartitionName=gpu MaxTime={self.max_time}", "config": ""}
            return shown[words[-1]]
        self.on_change(words)
        self.changes.append(words)
        self._change(*words)
        return ""

    def _change(self, action, batch_id, *pairs):
        job = self.jobs[batch_id.removeprefix("JobId=")]
        job |= {"release": {"PriorityLong": 9, "Reason": "None"}, "uhold": {"PriorityLong": 0}}.get(action, {})
        job |= {"Reason": "JobHeldUser"} if action == "uhold" else {}
        for name, value in (pair.split("=", 1) for pair in pairs):
            if name == "StartTime":
                job["EligibleTime"] = int(self.now_s if value == "now" else value.removeprefix("uts"))
            else:
                job[name] = "{}:{:02}:00".format(*divmod(int(value), 60)) if name == "TimeLimit" else value
