"""Read a script's `#SBATCH` lines as sbatch reads them.

A job's `shape` is its size in the jobs table and the nodes that it can use, which its script must agree with.
"""

import math
import re

from pulseplan.data.scripts.directives import Request, Shape, Value, check_count, directives, refusal
from pulseplan.models import hostlist
from pulseplan.models.errors import InputError

PREFIX = "#SBATCH"
# The long name of each one-letter option.
_LETTERS = {
    **{"N": "nodes", "w": "nodelist", "F": "nodefile", "x": "exclude", "b": "begin", "t": "time", "d": "dependency"},
    **{"H": "hold", "J": "job-name", "G": "gpus", "a": "array", "W": "wait", "M": "clusters", "A": "account"},
    **{"p": "partition", "q": "qos", "c": "cpus-per-task", "n": "ntasks", "o": "output", "e": "error", "D": "chdir"},
    **{"C": "constraint", "i": "input", "L": "licenses", "m": "distribution", "O": "overcommit", "k": "no-kill"},
    **{"s": "oversubscribe", "S": "core-spec", "B": "extra-node-info", "Q": "quiet", "v": "verbose"},
}
_PLAN_SUBMITS = "the plan's own script submits the job", "remove the line"
# Each with the cause and the fix.
_REFUSED = {
    "array": ("a job array is not one job", "give each task a row of the jobs table"),
    "begin": ("the plan chooses the start", "give the time in the column release instead"),
    "deadline": ("Slurm would drop a job that is delayed or slowed", "give the time in the column deadline instead"),
    "nodefile": ("the plan chooses the nodes", "remove the line"),
    "gpu-freq": ("the plan chooses the clock", "remove the line"),
    **dict.fromkeys(("hold", "wrap", "wait", "clusters", "test-only", "parsable"), _PLAN_SUBMITS),
}
# Names that are read here or by the export, and so must be known however they are abbreviated.
_KNOWN = (
    *_REFUSED,
    *("nodes", "nodelist", "exclude", "exclusive", "oversubscribe", "time", "time-min", "dependency", "job-name"),
    *("gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket", "tres-per-task", "sockets-per-node"),
    *("ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu", "cpu-freq", "signal"),
    *("requeue", "no-requeue", "kill-on-invalid-dep", "output", "error", "partition"),
)
_GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?")
_DEPENDENCY = re.compile(r"after(?:any|ok|notok|corr|burstbuffer)?(?::\d+(?:_\d+)?(?:\+\d+)?)+")


def full_name(name: str) -> str:
    """Expand an abbreviated option name, since sbatch takes any unique prefix. Other names are returned as they are."""
    name = "ntasks-per-node" if name == "tasks-per-node" else name
    matches = [each for each in _KNOWN if each.startswith(name)]
    return matches[0] if name not in _KNOWN and len(matches) == 1 else name


def read_sbatch(script: str, shape: Shape) -> Request:
    """Return what a script's `#SBATCH` lines ask for.

    Raises DirectiveError for a line that a plan for a job of this shape cannot honour.
    """
    options: dict[str, Value] = {}
    for flag, value in directives(script, PREFIX):
        name = full_name(flag[2:]) if flag.startswith("--") else _LETTERS.get(flag[1:], flag)
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
            raise refusal(f"{PREFIX} {flag}", "it is no option that is known here", "write its long name")
        if name not in _KNOWN and any(each.startswith(name) for each in _KNOWN):
            raise refusal(f"{PREFIX} {flag}", "it is short for several options", "write its whole name")
        if name in _REFUSED:
            raise refusal(_line(name, value), *_REFUSED[name])
        options.pop({"requeue": "no-requeue", "no-requeue": "requeue"}.get(name, name), None)  # the last one counts
        options[name] = value
    _check_nodes(options, shape)
    _check_signal(options)
    if "cpu-freq" in options and not shape.gpus_per_node:
        raise refusal(_line("cpu-freq", options["cpu-freq"]), *_REFUSED["gpu-freq"])
    request = Request(options, gpu_type=_checked_gpus(options, shape))
    if "time" in options:
        request.time_limit_s = _time_limit_s(options.pop("time"))
    if "job-name" in options:
        request.name = str(options.pop("job-name"))
    if "dependency" in options:
        request.dependency = _dependency(options.pop("dependency"))
    # These are not passed on. The first three were checked above to hold whichever nodes the plan chooses, and
    # `time-min` would let Slurm give the job less time than the plan needs.
    for name in ("nodes", "nodelist", "exclude", "time-min"):
        options.pop(name, None)
    return request


def _line(name: str, value: Value) -> str:
    return f"{PREFIX} --{name}" if value is True else f"{PREFIX} --{name}={value}"


def _time_limit_s(value: Value) -> float:
    """Parse `--time`. A number alone is minutes, and so is the first of two. After days, the first is hours."""
    if str(value).upper() in ("UNLIMITED", "INFINITE"):
        return math.inf
    if not (match := _TIME.fullmatch(str(value))):
        raise refusal(_line("time", value), "it is no time limit", "write it like 90, 1:30:00 or 2-12")
    days, *parts = match.groups()
    units_s = (3600, 60, 1) if days or parts[2] else (60, 1)
    seconds = 86_400 * int(days or 0) + sum(int(part or 0) * unit for part, unit in zip(parts, units_s, strict=False))
    return 60.0 * math.ceil(seconds / 60) if seconds else math.inf


def _dependency(value: Value) -> str:
    """Check `--dependency`. Only a list of which all must hold can be joined to the plan's own dependencies."""
    if not all(map(_DEPENDENCY.fullmatch, str(value).split(","))):
        cause = "only job ids, with commas between the kinds, can join the plan's own order"
        raise refusal(_line("dependency", value), cause, "name jobs of the campaign in the column after")
    return str(value)


def _check_nodes(options: dict[str, Value], shape: Shape) -> None:
    """Refuse a number of nodes other than the job's, and any option that would narrow the plan's choice of them."""
    if "nodes" in options:
        line = _line("nodes", options["nodes"])
        if not (match := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", str(options["nodes"]))):
            raise refusal(line, "it is no number of nodes", "write it like 2 or 2-4")
        least, most = int(match[1]), int(match[2] or match[1])
        check_count(line, min(max(shape.nodes, least), most), "nodes", shape.nodes)
    if "ntasks" in options and _number(options, "ntasks") < shape.nodes:
        check_count(_line("ntasks", options["ntasks"]), _number(options, "ntasks"), "nodes", shape.nodes)
    fix = "remove the line, and leave the nodes that must not be used out of the campaign"
    if "exclude" in options and (shunned := _hosts(options, "exclude") & shape.usable_nodes):
        cause = f"the plan may put the job on {hostlist.fold(sorted(shunned))}"
        raise refusal(_line("exclude", options["exclude"]), cause, fix)
    if "nodelist" in options and not (
        _hosts(options, "nodelist") == shape.usable_nodes and len(shape.usable_nodes) == shape.nodes
    ):
        raise refusal(_line("nodelist", options["nodelist"]), "the plan chooses the nodes", fix)
    if options.get("exclusive") is True and not shape.takes_whole_nodes:
        cause = "the jobs table gives the job only part of a node, so others may be planned beside it"
        raise refusal(_line("exclusive", True), cause, "remove the line, or give the job all of a node's GPUs")


def _check_signal(options: dict[str, Value]) -> None:
    """Refuse any `--signal` but USR1 and USR2, the only two that the batch script passes on to the job's own script."""
    if "signal" in options and not re.fullmatch(
        r"(?:[RB]{1,2}:)?(?:(?:SIG)?USR[12]|10|12)(?:@\d+)?", str(options["signal"]), re.I
    ):
        raise refusal(_line("signal", options["signal"]), "that signal would end the job's agent", "use USR1 or USR2")


def _checked_gpus(options: dict[str, Value], shape: Shape) -> str | None:
    """Check that every request for GPUs comes to the table's number on each node. Returns their type, if named."""
    tasks = _number(options, "ntasks", 0) / shape.nodes or _number(options, "ntasks-per-node", 1)
    # The factor that turns each option's count into GPUs on one node.
    to_gpus_per_node = {
        "gres": 1.0,
        "gpus-per-node": 1.0,
        "gpus": 1 / shape.nodes,
        "gpus-per-task": tasks,
        "tres-per-task": tasks,
    }
    to_gpus_per_node["gpus-per-socket"] = _number(options, "sockets-per-node", 1)
    gpu_type = None
    for name in (name for name in to_gpus_per_node if name in options):
        line, items = _line(name, options[name]), str(options[name]).split(",")
        if name not in _GPU_COUNTS:
            matches = (re.fullmatch(r"(?:gres[/:])?gpu(?:[:=](.*))?", item) for item in items)
            items = [match[1] or "1" for match in matches if match]
        if len(items) > 1:
            raise refusal(line, "a job runs on GPUs of one type", "ask for one")
        for item in items:
            kind, _, count = item.replace("=", ":").rpartition(":")
            if not count.isdecimal():
                kind, count = item, "1"
            check_count(line, round(int(count[:10]) * to_gpus_per_node[name], 6), "gpus_per_node", shape.gpus_per_node)
            _check_gpu_type(line, kind, shape)
            gpu_type = kind or gpu_type
    if "ntasks" in options and "ntasks-per-gpu" in options:
        asked = tasks / _number(options, "ntasks-per-gpu")
        check_count(_line("ntasks-per-gpu", options["ntasks-per-gpu"]), asked, "gpus_per_node", shape.gpus_per_node)
    return gpu_type


def _check_gpu_type(line: str, gpu_type: str, shape: Shape) -> None:
    """Refuse a type of GPU that some of the job's node types are named after, and others are not.

    Where the names say nothing, the dry run of the submission finds a mismatch.
    """
    others = sorted(name for name in shape.usable_types if gpu_type.lower() not in name.lower())
    if others and len(others) < len(shape.usable_types):
        cause = f"the plan may put the job on nodes of type {others[0]}"
        raise refusal(line, cause, "leave the type out, or give the job an app with a curve only for its node type")


def _number(options: dict[str, Value], name: str, default: int = 0) -> int:
    if name not in options:
        return default
    if not re.fullmatch(r"[1-9]\d{0,8}", str(options[name])):
        raise refusal(_line(name, options[name]), "it is no count", "write a whole number")
    return int(options[name])


def _hosts(options: dict[str, Value], name: str) -> set[str]:
    line = _line(name, options[name])
    if "/" in str(options[name]):
        raise refusal(line, "it names a file of nodes", "write the host list itself")
    try:
        return set(hostlist.expand(str(options[name])))
    except InputError as error:
        raise refusal(line, "it is no host list", str(error)) from None
