"""The shell scripts of an export. No user's text is in them, apart from a job's id with every odd byte escaped."""

import re
from typing import NamedTuple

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
{timer}trap : TERM HUP
trap 'kill -USR1 $payload' USR1
trap 'kill -USR2 $payload' USR2
while kill -0 $payload 2>/dev/null; do wait $payload; done
wait $payload
status=$?
{ending}echo $status >"$folder/status/{name}"
exit $status
"""
# A segment that ends before its signal has done all the work, and the later ones have nothing to resume.
_SKIP = """\
if [ -e "$folder/common/{whole}.done" ]; then
  echo 0 >"$folder/status/{name}"
  exit 0
fi
"""
_TIMER = """\
(
  trap 'kill $!; exit' TERM
  sleep {after_s:.3f} &
  wait $!
  : >"$folder/status/{name}.signalled"
  kill -{signal} $payload
) &
timer=$!
"""
_ENDING = """\
kill $timer 2>/dev/null
[ -e "$folder/status/{name}.signalled" ] || [ $status != 0 ] || : >"$folder/common/{whole}.done"
"""


class Launch(NamedTuple):
    """Names, variables and the signal hold only letters, digits and `_.-`."""

    name: str
    variables: dict[str, str]
    has_agent: bool
    needs_step: bool  # since --gpu-freq and --cpu-freq apply only to steps
    has_variants: bool = False
    whole: str = ""  # what all segments of its job have in common
    resumes: bool = False
    checkpoint: tuple[str, float] | None = None  # the signal, and the seconds after which it is sent


def launcher(action: str) -> str:
    return f'#!/bin/sh\nfolder=$(dirname -- "$0")\nexec {_PYTHON} "$folder/onsite" {action} "$folder" "$@"\n'


def job_script(job_id: str, payload: str, scheduler: str, launch: Launch) -> str:
    name, command = launch.name, f'"$folder/jobs/{launch.name}.payload"'
    setup, timer, ending = 'cd -- "$2" || exit\n' * (scheduler == "pbs"), "", ""
    setup += "".join(f"export PULSEPLAN_{key}={value}\n" for key, value in launch.variables.items())
    setup += f'export PULSEPLAN_VARIANT_FILE="$folder/timetables/{name}.variant"\n' * launch.has_variants
    setup += _SKIP.format(name=name, whole=launch.whole) if launch.resumes else ""
    if launch.has_agent:
        command = f'{_PYTHON} "$folder/onsite" agent "$folder/timetables/{name}.json" -- {command}'
    elif launch.needs_step and scheduler == "slurm" and not re.search(r"\b(srun|mpirun|mpiexec)\b", payload):
        command = f"srun --overlap --nodes=1 --ntasks=1 {command}"
    if launch.checkpoint:
        timer = _TIMER.format(name=name, signal=launch.checkpoint[0], after_s=launch.checkpoint[1])
        ending = _ENDING.format(name=name, whole=launch.whole)
    escaped = re.sub(rb"[^\w.-]", lambda byte: rb"\x%02x" % byte[0][0], job_id.encode()).decode()
    return _JOB.format(job=escaped, name=name, setup=setup, command=command, timer=timer, ending=ending)
