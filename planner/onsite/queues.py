"""The few things that submitting asks of a batch system."""

from __future__ import annotations

import getpass
import json
import math
import os
import re
import time
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from .system import RefusedError, run

_IDS_AT_ONCE = 500


class Queued(NamedTuple):
    name: str
    is_waiting: bool


class Order(NamedTuple):
    """When a job may start."""

    begin_s: float  # Unix time
    after_any: list[str]  # batch ids
    after_ok: list[str]

    def dependency(self) -> str:
        kinds = (("afterany", self.after_any), ("afterok", self.after_ok))
        return ",".join(":".join([kind, *ids]) for kind, ids in kinds if ids)


class Slurm:
    can_rewire = True

    def jobs(self) -> dict[str, Queued]:
        """The user's, by id."""
        text = self._run("squeue", "--all", "--noheader", f"--user={os.getuid()}", "--format=%i|%T|%j")
        rows = re.findall(r"^(\S+?)\|([A-Z_]+)\|(.*)$", text, re.M)
        return {batch_id: Queued(name, state == "PENDING") for batch_id, state, name in rows}

    def history(self, ids: list[str]) -> str:
        """As sacct prints it. Without a database it has only the jobs that the controller still remembers."""
        fields = "JobID,State,Start,End,NodeList"
        try:
            rows = [self._run("sacct", "-X", "-P", "-n", "-o", fields, "-j", ",".join(some)) for some in _in_parts(ids)]
        except RefusedError:
            rows = []
        recent = ["squeue", "--all", "--noheader", "--states=all", f"--user={os.getuid()}", "--format=%i|%T|%S|%e|%N"]
        return "".join([fields.replace(",", "|") + "\n", *rows, self._run(*recent)])

    def nodes_down(self) -> set[str]:
        rows = re.findall(
            r"^(\S+)\|(\S+)$", self._run("sinfo", "--all", "--noheader", "--Node", "--format=%N|%T"), re.M
        )
        return {node for node, state in rows if state.startswith(("down", "drain", "fail"))}

    def check(self, job: dict[str, Any], folder: Path, workdir: str) -> None:
        """Without a hold, which would let an impossible request pass."""
        self._run("sbatch", "--test-only", *self._arguments(job, folder, workdir, []))

    def submit_held(self, job: dict[str, Any], folder: Path, workdir: str, order: Order) -> str:
        when = [
            f"--begin=uts{math.ceil(order.begin_s)}",
            *[f"--dependency={order.dependency()}"] * bool(order.dependency()),
        ]
        printed = self._run("sbatch", "--parsable", "--hold", *self._arguments(job, folder, workdir, when))
        if not (ids := re.findall(r"^(\d+)(?:;\S+)?$", printed, re.M)):
            raise RefusedError(f"sbatch printed {printed!r} and no job id")
        return str(ids[-1])

    def rewire(self, batch_id: str, order: Order) -> None:
        begin = f"StartTime=uts{math.ceil(order.begin_s)}"
        self._run("scontrol", "update", f"JobId={batch_id}", begin, f"Dependency={order.dependency()}")

    def hold(self, ids: list[str]) -> None:
        for some in _in_parts(ids):
            self._run("scontrol", "uhold", ",".join(some))

    def release(self, ids: list[str]) -> None:
        for some in _in_parts(ids):
            self._run("scontrol", "release", ",".join(some))

    def cancel(self, ids: list[str]) -> None:
        for some in _in_parts(ids):
            self._run("scancel", "--quiet", *some)

    def _arguments(self, job: dict[str, Any], folder: Path, workdir: str, when: list[str]) -> list[str]:
        """Later options win, so the user's may move the log or the working directory."""
        log = str(folder / "logs" / f"{job['name']}.out").replace("%", "%%")
        script = [str(folder / "jobs" / f"{job['name']}.sh"), str(folder)]
        own = [f"--job-name={job['name']}", f"--time={job['walltime_s'] // 60}", *when]
        return [f"--chdir={workdir}", f"--output={log}", *self._memory(job), *job["options"], *own, *script]

    def _memory(self, job: dict[str, Any]) -> list[str]:
        """Without a request or a default Slurm gives a job all of a node's memory, and none could run beside it."""
        if job["node_share"] == 1 or any(re.match(r"--mem(=|-per)", option) for option in job["options"]):
            return []
        share_mb = int(job["node_share"] * min(self._undivided_mb.get(node, 0) for node in job["nodes"]))
        return [f"--mem={share_mb}"] * (share_mb > 0)

    @cached_property
    def _undivided_mb(self) -> dict[str, int]:
        """Each node's memory, or nothing if the site has a default."""
        settings = self._run("scontrol", "show", "config") + self._run("scontrol", "show", "partitions")
        if re.search(r"DefMemPer\w+ *= *[1-9]", settings) or not re.search(
            r"SelectTypeParameters *=.*MEMORY", settings
        ):
            return {}
        lines = self._run("scontrol", "--oneliner", "show", "nodes").splitlines()
        nodes = [dict(re.findall(r"\b(NodeName|RealMemory|MemSpecLimit)=(\S+)", line)) for line in lines]
        return {each["NodeName"]: int(each["RealMemory"]) - int(each.get("MemSpecLimit", 0)) for each in nodes if each}

    def _run(self, *command: str) -> str:
        """Without the user's default filters, which would hide or spare jobs."""
        kept = {
            name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_", "SINFO_"))
        }
        return run(command, {**kept, "SLURM_TIME_FORMAT": "%s"})


class Pbs:
    """Written from OpenPBS's manual pages. It has no dry run, and qalter cannot be relied on to drop a dependency."""

    can_rewire = False

    def jobs(self) -> dict[str, Queued]:
        try:
            listed = json.loads(run(["qstat", "-f", "-F", "json"]) or "{}", strict=False).get("Jobs", {})
        except ValueError as error:
            raise RefusedError(f"the output of qstat -f -F json cannot be read: {error}") from None
        return {
            batch_id: Queued(job["Job_Name"], job["job_state"] in ("Q", "H", "W", "T"))
            for batch_id, job in listed.items()
            if job["Job_Owner"].partition("@")[0] == getpass.getuser()
        }

    def check(self, job: dict[str, Any], folder: Path, workdir: str) -> None:
        pass

    def submit_held(self, job: dict[str, Any], folder: Path, workdir: str, order: Order) -> str:
        own = ["-h", "-N", job["name"], "-l", f"walltime={job['walltime_s']}"]
        if order.begin_s > time.time():
            own += ["-a", time.strftime("%Y%m%d%H%M.%S", time.gmtime(math.ceil(order.begin_s)))]
        if order.dependency():
            own += ["-W", f"depend={order.dependency()}"]
        log = [] if "-o" in job["options"] else ["-j", "oe", "-o", str(folder / "logs" / f"{job['name']}.out")]
        script = ["/bin/bash", str(folder / "jobs" / f"{job['name']}.sh"), str(folder), workdir]
        return run(["qsub", *log, *job["options"], *own, "--", *script], {**os.environ, "TZ": "UTC0"}).strip()

    def rewire(self, batch_id: str, order: Order) -> None:
        raise RefusedError("PBS jobs are submitted again, not rewired")

    def hold(self, ids: list[str]) -> None:
        for some in _in_parts(ids):
            run(["qhold", "-h", "u", *some])

    def release(self, ids: list[str]) -> None:
        for some in _in_parts(ids):
            run(["qrls", "-h", "u", *some])

    def cancel(self, ids: list[str]) -> None:
        """The last first, since deleting a job also deletes those that wait for it."""
        for some in _in_parts(ids[::-1]):
            run(["qdel", *some])


def _in_parts(ids: list[str]) -> list[list[str]]:
    return [ids[first : first + _IDS_AT_ONCE] for first in range(0, len(ids), _IDS_AT_ONCE)]
