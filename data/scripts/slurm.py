"""Read a script's `#SBATCH` lines as sbatch reads them.

A job's `shape` is its size in the jobs table and the nodes that it can use, which its script must agree with.
"""

import math
import re

from pulseplan.data.scripts.arrays import parse_array
from pulseplan.data.scripts.dependencies import take_dependencies
from pulseplan.data.scripts.directives import Request, Shape, Value, check_count, refusal
from pulseplan.data.scripts.slurm_options import Options, count_of, hosts_of, line_of, sbatch_options
from pulseplan.data.scripts.slurm_sizes import gpu_requests, node_range
from pulseplan.models import hostlist

_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?")
_BATCH_ID = re.compile(r"\d+(?:_\d+)?(?:\+\d+)?")  # with an optional array task, and a delay in minutes
_DEPENDENCY_KIND = re.compile(r"after(?:any|ok|notok|corr|burstbuffer)?|singleton")


def read_sbatch(script: str, shape: Shape) -> Request:
    """Return what a script's `#SBATCH` lines ask for.

    Raises DirectiveError for a line that a plan for a job of this shape cannot honour.
    """
    options = sbatch_options(script)
    _check_nodes(options, shape)
    _check_signal(options)
    if "cpu-freq" in options and not shape.gpus_per_node:
        raise refusal(line_of("cpu-freq", options["cpu-freq"]), "the plan chooses the clock", "remove the line")
    request = Request(options)  # it shares the dict, so what is popped below is not passed on
    _check_gpus(request, shape)
    if "time" in options:
        request.time_limit_s = _time_limit_s(options.pop("time"))
    if "job-name" in options:
        request.name = str(options.pop("job-name"))
    if "dependency" in options:
        _take_dependency(request, str(options.pop("dependency")))
    if "array" in options:
        request.array = parse_array(line_of("array", options["array"]), options.pop("array"))
    # These are not passed on. The first three were checked above to hold whichever nodes the plan chooses, and
    # `time-min` would let Slurm give the job less time than the plan needs.
    for name in ("nodes", "nodelist", "exclude", "time-min"):
        options.pop(name, None)
    return request


def _take_dependency(request: Request, text: str) -> None:
    line = line_of("dependency", text)
    take_dependencies(request, line, text, _BATCH_ID)
    for clause in text.split(","):
        if not _DEPENDENCY_KIND.fullmatch(kind := clause.partition(":")[0]):
            raise refusal(line, f"{kind!r} is no kind of dependency", "use one such as afterok or afterany")


def _time_limit_s(value: Value) -> float:
    """Parse `--time`. A number alone is minutes, and so is the first of two. After days, the first is hours.

    As in Slurm, 0 means no limit, and seconds are rounded up to a minute.
    """
    if str(value).upper() in ("UNLIMITED", "INFINITE", "-1"):
        return math.inf
    if not (match := _TIME.fullmatch(str(value))):
        raise refusal(line_of("time", value), "it is no time limit", "write it like 90, 1:30:00 or 2-12")
    days, *parts = match.groups()
    units_s = (3600, 60, 1) if days or parts[2] else (60, 1)
    seconds = 86_400 * int(days or 0) + sum(int(part or 0) * unit for part, unit in zip(parts, units_s, strict=False))
    return 60.0 * math.ceil(seconds / 60) if seconds else math.inf


def _check_nodes(options: Options, shape: Shape) -> None:
    """Refuse a number of nodes other than the job's, and any option that would narrow the plan's choice of them."""
    if "nodes" in options:
        least, most = node_range(options)
        # `check_count` refuses the line unless its two numbers are equal, so any range with the job's number passes.
        nearest_allowed = min(max(shape.nodes, least), most)
        check_count(line_of("nodes", options["nodes"]), nearest_allowed, "nodes", shape.nodes)
    if "ntasks" in options and count_of(options, "ntasks") < shape.nodes:
        check_count(line_of("ntasks", options["ntasks"]), count_of(options, "ntasks"), "nodes", shape.nodes)
    fix = "remove the line, and leave the nodes that must not be used out of the campaign"
    if "exclude" in options and (shunned := hosts_of(options, "exclude") & shape.usable_nodes):
        cause = f"the plan may put the job on {hostlist.fold(sorted(shunned))}"
        raise refusal(line_of("exclude", options["exclude"]), cause, fix)
    # `usable_nodes` is empty during an import, when the cluster is not known.
    if "nodelist" in options and shape.usable_nodes:
        has_no_choice = len(shape.usable_nodes) == shape.nodes
        if not (has_no_choice and hosts_of(options, "nodelist") == shape.usable_nodes):
            raise refusal(line_of("nodelist", options["nodelist"]), "the plan chooses the nodes", fix)
    if options.get("exclusive") is True and not shape.takes_whole_nodes:
        cause = "the jobs table gives the job only part of a node, so others may be planned beside it"
        raise refusal(line_of("exclusive", True), cause, "remove the line, or give the job all of a node's GPUs")


def _check_signal(options: Options) -> None:
    """Refuse any `--signal` but USR1 and USR2, the only two that the batch script passes on to the job's own script."""
    # The form is [R|B:]signal[@seconds], where 10 and 12 are the numbers of USR1 and USR2.
    if "signal" in options and not re.fullmatch(
        r"(?:[RB]{1,2}:)?(?:(?:SIG)?USR[12]|10|12)(?:@\d+)?", str(options["signal"]), re.I
    ):
        raise refusal(line_of("signal", options["signal"]), "that signal would end the job's agent", "use USR1 or USR2")


def _check_gpus(request: Request, shape: Shape) -> None:
    """Check that every request for GPUs comes to the table's number on each node, and note their type in `request`."""
    for asked in gpu_requests(request.options):
        per_node = round(asked.gpus / shape.nodes, 6) if asked.is_total else asked.gpus
        # A script may ask for fewer GPUs than the table in two cases. An exclusive job gets all of a node's anyway.
        # And a request for each task `may_be_part` of the node's GPUs, if `--gres` or `--gpus-per-node` counts those.
        if request.options.get("exclusive") is True and per_node < shape.gpus_per_node:
            request.gets_unasked_gpus = True
        elif not (asked.may_be_part and per_node < shape.gpus_per_node):
            check_count(asked.line, per_node, "gpus_per_node", shape.gpus_per_node)
        _check_gpu_type(asked.line, asked.gpu_type, shape)
        request.gpu_type = asked.gpu_type or request.gpu_type


def _check_gpu_type(line: str, gpu_type: str, shape: Shape) -> None:
    """Refuse a type of GPU that some of the job's node types are named after, and others are not.

    If no node type has the GPU type in its name, the names tell nothing and the line passes. A mismatch is then left
    for the dry run of the submission to find.
    """
    others = sorted(name for name in shape.usable_types if gpu_type.lower() not in name.lower())
    if others and len(others) < len(shape.usable_types):
        cause = f"the plan may put the job on nodes of type {others[0]}"
        raise refusal(line, cause, "leave the type out, or give the job an app with a curve only for its node type")
