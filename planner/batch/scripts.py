"""The shell scripts of an export. No user's text is in them, apart from a job's id with every odd byte escaped."""

import re

EPILOG = """\
#!/bin/sh
# Slurm's Epilog, run as root: it restores the clocks of a job whose agent was killed. A failure would drain the node.
[ -n "${SLURM_JOB_GPUS:-}" ] && nvidia-smi -i "$SLURM_JOB_GPUS" -rgc >/dev/null 2>&1
exit 0
"""
_PYTHON = '"${PULSEPLAN_PYTHON:-python3}"'
_JOB = """\
#!/bin/bash
folder=${{1:?this script is started by submit.sh}}
export PULSEPLAN_JOB=$'{job}'
{setup}: >"$folder/status/{name}"
{command} &
payload=$!
trap : TERM HUP
trap 'kill -USR1 $payload' USR1
trap 'kill -USR2 $payload' USR2
while kill -0 $payload 2>/dev/null; do wait $payload; done
wait $payload
status=$?
echo $status >"$folder/status/{name}"
exit $status
"""


def launcher(action: str) -> str:
    return f'#!/bin/sh\nfolder=$(dirname -- "$0")\nexec {_PYTHON} "$folder/onsite" {action} "$folder" "$@"\n'


def job_script(job_id: str, name: str, payload: str, scheduler: str, only_clock_mhz: float | None) -> str:
    """`name` holds only letters, digits and `_.-`."""
    command = f'"$folder/jobs/{name}.payload"'
    setup = 'cd -- "$2" || exit\n' * (scheduler == "pbs")
    if only_clock_mhz is None:
        command = f'{_PYTHON} "$folder/onsite" agent "$folder/timetables/{name}.json" -- {command}'
    else:
        setup += f"export PULSEPLAN_CLOCK_MHZ={only_clock_mhz:g}\n"
        if scheduler == "slurm" and not re.search(r"\b(srun|mpirun|mpiexec)\b", payload):
            command = f"srun --overlap --nodes=1 --ntasks=1 {command}"  # --gpu-freq applies only to steps
    escaped = re.sub(rb"[^\w.-]", lambda byte: rb"\x%02x" % byte[0][0], job_id.encode()).decode()
    return _JOB.format(job=escaped, name=name, setup=setup, command=command)
