"""Turn a script's `#SBATCH` lines into options by their long names, as sbatch would."""

import re

from pulseplan.data.scripts.directives import Value, directives, refusal
from pulseplan.models import hostlist
from pulseplan.models.errors import InputError

Options = dict[str, Value]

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
    *("requeue", "no-requeue", "kill-on-invalid-dep", "output", "error", "input", "partition", "array"),
)


def full_name(name: str) -> str:
    """Expand an abbreviated option name, since sbatch takes any unique prefix. Other names are returned as they are."""
    name = "ntasks-per-node" if name == "tasks-per-node" else name
    matches = [each for each in _KNOWN if each.startswith(name)]
    return matches[0] if name not in _KNOWN and len(matches) == 1 else name


def sbatch_options(script: str) -> Options:
    """Return the options of a script. Raises DirectiveError for one that is unknown, or that no plan can honour."""
    options: Options = {}
    for flag, value in directives(script, PREFIX):
        name = full_name(flag[2:]) if flag.startswith("--") else _LETTERS.get(flag[1:], flag)
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
            raise refusal(f"{PREFIX} {flag}", "it is no option that is known here", "write its long name")
        if name not in _KNOWN and any(each.startswith(name) for each in _KNOWN):
            raise refusal(f"{PREFIX} {flag}", "it is short for several options", "write its whole name")
        if name in _REFUSED:
            raise refusal(line_of(name, value), *_REFUSED[name])
        options.pop({"requeue": "no-requeue", "no-requeue": "requeue"}.get(name, name), None)  # the last one counts
        options[name] = value
    return options


def line_of(name: str, value: Value) -> str:
    """Spell an option as a directive, for a message."""
    return f"{PREFIX} --{name}" if value is True else f"{PREFIX} --{name}={value}"


def count_of(options: Options, name: str, default: int = 0) -> int:
    """Return the value of an option that holds a whole number from 1."""
    if name not in options:
        return default
    if not re.fullmatch(r"[1-9]\d{0,8}", str(options[name])):
        raise refusal(line_of(name, options[name]), "it is no count", "write a whole number")
    return int(options[name])


def hosts_of(options: Options, name: str) -> set[str]:
    """Return the nodes that an option lists."""
    line = line_of(name, options[name])
    if "/" in str(options[name]):
        raise refusal(line, "it names a file of nodes", "write the host list itself")
    try:
        return set(hostlist.expand(str(options[name])))
    except InputError as error:
        raise refusal(line, "it is no host list", str(error)) from None
