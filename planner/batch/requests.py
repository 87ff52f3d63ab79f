"""What a job asks of Slurm or PBS: its script's directives, then the site's options, then its own, then the plan's."""

import re
import shlex
import warnings
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pulseplan.models import hostlist
from pulseplan.models.errors import InputError, PulseplanWarning

Options = Mapping[str, str | float | bool]

_SLURM_OWNED = (
    *("nodes", "nodelist", "nodefile", "exclude", "begin", "time", "time-min", "dependency", "hold", "job-name"),
    *("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket", "gpu-freq", "requeue", "kill-on-invalid-dep"),
)
_SLURM_TASKS = ("ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu")
_SLURM_UNFIT = ("array", "wrap", "wait", "clusters", "test-only", "parsable")
_SLURM_LETTERS = {
    **{"N": "nodes", "w": "nodelist", "F": "nodefile", "x": "exclude", "b": "begin", "t": "time", "d": "dependency"},
    **{"H": "hold", "J": "job-name", "G": "gpus", "a": "array", "W": "wait", "M": "clusters", "A": "account"},
    **{"p": "partition", "q": "qos", "c": "cpus-per-task", "n": "ntasks", "o": "output", "e": "error", "D": "chdir"},
    **{"C": "constraint", "i": "input", "L": "licenses", "m": "distribution", "O": "overcommit", "k": "no-kill"},
    **{"s": "oversubscribe", "S": "core-spec", "B": "extra-node-info", "Q": "quiet", "v": "verbose"},
}
_PBS_LETTERS = {"account": "A", "queue": "q", "partition": "q", "project": "P"}
_PBS_CHUNK = {
    "ncpus": "ncpus",
    "cpus-per-task": "ncpus",
    "mem": "mem",
    "mpiprocs": "mpiprocs",
    "ompthreads": "ompthreads",
}
_PBS_OWNED = ("a", "h", "N", "r", "select", "place", "walltime", "nodes", "ngpus", "host", "vnode", "depend")
_PBS_UNFIT = ("J", "I", "z", "block")
_PBS_VALUE = re.compile(r"[\w.@/-]+")


class Placement(NamedTuple):
    nodes: list[str]
    gpus_per_node: int
    takes_whole_nodes: bool
    only_clock_mhz: float | None  # if no agent sets it
    cores_per_node: int = 0
    cpu_clock_mhz: float | None = None  # on nodes without GPUs


def sbatch_options(script: str, given: Options, placement: Placement, where: str) -> list[str]:
    options: dict[str, str | float | bool] = {"exclusive": placement.takes_whole_nodes}
    for flag, value in _directives(script, "#SBATCH", where):
        name = flag[2:] if flag.startswith("--") else _SLURM_LETTERS.get(flag[1:], flag)
        if name == "exclusive" or _abbreviates(name, _SLURM_OWNED):
            _warn_of_override("#SBATCH", flag)
        else:
            options[name] = value
    for key, choice in given.items():
        if _abbreviates(name := key.strip("-").replace("_", "-").lower(), _SLURM_OWNED):
            raise InputError(f"{where}: the plan itself sets the sbatch option {key!r}; remove it")
        options[name] = choice
    for name in options:
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name) or _abbreviates(name, _SLURM_UNFIT):
            raise InputError(f"{where}: the sbatch option {name!r} cannot be passed on; use long names, and no array")
    if not placement.takes_whole_nodes:
        del options["exclusive"]  # others are planned beside it
    if any("/" in name for name in placement.nodes):
        raise InputError(f"{where}: Slurm would read a node name with / in it as a file; use the node's real name")
    gres = [each for each in str(options.pop("gres", "")).split(",") if each and each.split(":")[0] != "gpu"]
    options |= {"nodes": len(placement.nodes), "nodelist": hostlist.fold(placement.nodes)}
    options |= {
        "gres": ",".join([f"gpu:{placement.gpus_per_node}"] * bool(placement.gpus_per_node) + gres) or False,
        "no-requeue": True,
        "kill-on-invalid-dep": "yes",
    }
    if placement.cores_per_node and options.keys().isdisjoint(_SLURM_TASKS):
        options |= {"ntasks-per-node": 1, "cpus-per-task": placement.cores_per_node}
    elif placement.cores_per_node:
        options["mincpus"] = placement.cores_per_node
    if placement.cpu_clock_mhz is not None:
        options["cpu-freq"] = round(1000 * placement.cpu_clock_mhz)  # in kHz; Slurm misreads any unit
    if placement.only_clock_mhz is not None:
        options["gpu-freq"] = (
            f"{placement.only_clock_mhz:.0f},memory=high"  # some versions ignore one without the other
        )
    return [
        f"--{name}" if value is True else f"--{name}={_text(value)}"
        for name, value in options.items()
        if value is not False
    ]


def qsub_options(script: str, given: Options, placement: Placement, where: str) -> list[str]:
    options: dict[str, str | float | bool] = {}
    attributes = []
    for flag, value in _directives(script, "#PBS", where):
        pairs = (
            [each.partition("=")[::2] for each in str(value).split(",")]
            if flag in ("-l", "-W")
            else [(flag[1:], value)]
        )
        for name, setting in pairs:
            if name == "select":
                chunk = (each.partition("=")[::2] for each in str(setting).split("+")[0].split(":"))
                options |= {key: amount for key, amount in chunk if key in _PBS_CHUNK}
            if name in _PBS_OWNED:
                _warn_of_override("#PBS", name)
            elif flag == "-W" and name not in _PBS_UNFIT:
                attributes += ["-W", f"{name}={setting}"]
            else:
                options[name] = setting
    for key, choice in given.items():
        if key in _PBS_OWNED:
            raise InputError(f"{where}: the plan itself sets the qsub option {key!r}; remove it")
        options[_PBS_LETTERS.get(key) or _PBS_CHUNK.get(key.replace("_", "-"), key)] = choice
    options |= {"ncpus": placement.cores_per_node} if placement.cores_per_node else {}
    arguments, chunk_text = (
        ["-r", "n", *attributes],
        f":ngpus={placement.gpus_per_node}" * bool(placement.gpus_per_node),
    )
    for name, choice in options.items():
        is_letter = len(name) == 1 and name.isalpha() and name not in "lW"
        if name in _PBS_UNFIT or not (is_letter or (len(name) > 1 and _PBS_VALUE.fullmatch(name + _text(choice)))):
            raise InputError(
                f"{where}: the qsub option {name!r} = {choice!r} cannot be passed on; simplify or remove it"
            )
        if is_letter:
            arguments += [] if choice is False else [f"-{name}"] if choice is True else [f"-{name}", _text(choice)]
        elif name in _PBS_CHUNK:
            chunk_text += f":{name}={_text(choice)}"
        else:
            arguments += ["-l", f"{name}={_text(choice)}"]
    for name in placement.nodes:
        if not _PBS_VALUE.fullmatch(name):
            raise InputError(f"{where}: PBS cannot name the node {name!r} in a request; use the node's real name")
    select = "+".join(f"1:host={name}{chunk_text}" for name in placement.nodes)
    return [
        *arguments,
        "-l",
        f"select={select}",
        "-l",
        f"place=scatter:{'exclhost' if placement.takes_whole_nodes else 'shared'}",
    ]


def _directives(script: str, prefix: str, where: str) -> Iterator[tuple[str, str | bool]]:
    """Each flag and its value, from the lines before the script's first command."""
    for line in script.splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            return
        if not re.match(rf"{prefix}\s", line):
            continue
        try:
            words = shlex.split(line.removeprefix(prefix), comments=True)
        except ValueError as error:
            raise InputError(f"{where}: the line {line!r} cannot be read ({error}); correct it") from None
        while words:
            word = words.pop(0)
            if not word.startswith("-"):
                raise InputError(f"{where}: {word!r} in the line {line!r} is no option; correct or remove the line")
            flag, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:])
            yield flag, value or (words.pop(0) if words and not words[0].startswith("-") else True)


def _abbreviates(name: str, names: tuple[str, ...]) -> bool:
    """sbatch takes any unique beginning of an option."""
    return any(each.startswith(name) for each in names)


def _warn_of_override(prefix: str, flag: str) -> None:
    warnings.warn(f"the plan overrides {prefix} {flag} in the jobs' scripts", PulseplanWarning, stacklevel=2)


def _text(value: str | float | bool) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
