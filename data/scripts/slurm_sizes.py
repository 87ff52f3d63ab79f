"""Work out the nodes and GPUs that `#SBATCH` options ask for, in any of the ways that sbatch has for that."""

import math
import re
from typing import NamedTuple

from pulseplan.data.scripts.directives import Size, refusal
from pulseplan.data.scripts.slurm_options import Options, count_of, hosts_of, line_of
from pulseplan.models.limits import MAX_NODES

_RESOURCE_LISTS = ("gres", "tres-per-task")  # these may name other resources beside GPUs
_GPU_RESOURCE = re.compile(r"(?:gres[/:])?gpu(?:[:=](.*))?")
_TYPE_ALONE = re.compile(r"(?=.*[A-Za-z])[\w.+-]+")
_TYPE_AND_COUNT = re.compile(r"(?:([\w.+-]+)[:=])?(\d{1,9})")
_FEW_PROCESSORS = 32  # nearly every node with GPUs has this many


class GpuRequest(NamedTuple):
    """The GPUs that one option comes to."""

    line: str  # the directive, for errors
    gpus: float
    is_total: bool  # whether they are for the whole job, or else for each node
    gpu_type: str = ""
    may_be_part: bool = False  # it is the tasks' share, while another option says how many GPUs a node has


def gpu_requests(options: Options) -> list[GpuRequest]:
    """List what each option that asks for GPUs comes to."""
    asked = {name: found for name in options if (found := _type_and_count(options, name))}
    tasks = count_of(options, "ntasks")
    if not tasks and "gpus" in asked and "gpus-per-task" in asked:
        tasks = asked["gpus"][1] // max(asked["gpus-per-task"][1], 1)
    # By option: the factor on its count, and whether the product is a total.
    per_task = (tasks, True) if tasks else (count_of(options, "ntasks-per-node", 1), False)
    factors = {"gres": (1, False), "gpus-per-node": (1, False), "gpus": (1, True)}
    factors |= {"gpus-per-task": per_task, "tres-per-task": per_task}
    if "gpus-per-socket" in asked:
        factors["gpus-per-socket"] = count_of(options, "sockets-per-node", 1), False
    requests = []
    for name, (gpu_type, count) in asked.items():
        factor, is_total = factors[name]
        may_be_part = name.endswith("-per-task") and ("gres" in asked or "gpus-per-node" in asked)
        requests.append(GpuRequest(line_of(name, options[name]), count * factor, is_total, gpu_type, may_be_part))
    if "ntasks" in options and "ntasks-per-gpu" in options:
        line = line_of("ntasks-per-gpu", options["ntasks-per-gpu"])
        requests.append(GpuRequest(line, tasks / count_of(options, "ntasks-per-gpu"), is_total=True))
    return requests


def _type_and_count(options: Options, name: str) -> tuple[str, int] | None:
    """Parse an option such as `--gres=gpu:a100:2` or `--gpus=2`. Returns None for one that asks for no GPU."""
    items = str(options[name]).split(",")
    if name in _RESOURCE_LISTS:
        items = [match[1] or "1" for match in map(_GPU_RESOURCE.fullmatch, items) if match]
    elif name not in ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"):
        return None
    if len(items) > 1:
        raise refusal(line_of(name, options[name]), "a job runs on GPUs of one type", "ask for one")
    if not items:
        return None
    if name in _RESOURCE_LISTS and _TYPE_ALONE.fullmatch(items[0]):
        return items[0], 1
    if not (match := _TYPE_AND_COUNT.fullmatch(items[0])):
        raise refusal(line_of(name, options[name]), "it has no number of GPUs", "write one, and no variable")
    return match[1] or "", int(match[2])


def node_range(options: Options) -> tuple[int, int]:
    """Return the least and the most nodes that `--nodes` allows."""
    if "nodes" not in options:
        return 1, MAX_NODES
    match = re.fullmatch(r"([1-9]\d{0,8})(?:-(\d{1,9}))?", str(options["nodes"]))
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise refusal(line_of("nodes", options["nodes"]), "it is no number of nodes", "write it like 2 or 2-4")
    return int(match[1]), int(match[2] or match[1])


def sbatch_size(options: Options, node_gpus: int, node_processors: float | None) -> Size:
    """Return the fewest nodes that hold the job with equally many GPUs on each, and that number of GPUs.

    A node has `node_gpus` GPUs, unless the script shows that it has more, and `node_processors` if that is known.
    The result's two flags lead to warnings. `rests_on_node_size` says that nodes with more GPUs would give another
    size. The last, `may_lack_processors`, says that the tasks may need more nodes than the GPUs do.
    """
    requests = gpu_requests(options)
    per_node = max((math.ceil(each.gpus) for each in requests if not each.is_total), default=0)
    total = next((each for each in requests if each.is_total and each.gpus), None)
    least, most = _node_bounds(options, node_processors)
    nodes, rests_on_node_size = least, False
    if total and per_node:
        nodes = max(least, math.ceil(total.gpus / per_node))
    elif total:
        # A task's own GPUs must be on one node, so the tasks too must be spread evenly.
        per_task = _type_and_count(options, "gpus-per-task") if "gpus-per-task" in options else None
        units = total.gpus / max(per_task[1], 1) if per_task else total.gpus
        even = [count for count in range(least, min(most, math.ceil(units)) + 1) if units % count == 0]
        if not even:
            cause = f"its {total.gpus:g} GPUs cannot be spread evenly over {least} nodes"
            raise refusal(total.line, cause, "ask for the same number on each node")
        nodes = next((count for count in even if total.gpus / count <= node_gpus), even[-1])
        per_node, rests_on_node_size = round(total.gpus / nodes), nodes != even[0]
    if options.get("exclusive") is True:  # Slurm gives such a job all the GPUs of its nodes
        per_node, rests_on_node_size = max(per_node, node_gpus), True
    processors = count_of(options, "ntasks") * count_of(options, "cpus-per-task", 1)
    # Slurm may add nodes to find processors for the tasks. Without a node's processors, that can only be guessed.
    is_left_to_slurm = nodes < most and "ntasks-per-node" not in options and node_processors is None
    return Size(nodes, per_node, rests_on_node_size, is_left_to_slurm and processors > nodes * _FEW_PROCESSORS)


def _node_bounds(options: Options, node_processors: float | None) -> tuple[int, int]:
    """Return the least and the most nodes that the options for nodes, tasks and processors allow."""
    least, most = node_range(options)
    tasks = count_of(options, "ntasks")
    needed = [len(hosts_of(options, "nodelist"))] if "nodelist" in options else []
    if tasks and "ntasks-per-node" in options:
        needed.append(math.ceil(tasks / count_of(options, "ntasks-per-node")))
    if tasks and node_processors:
        tasks_per_node = max(node_processors // count_of(options, "cpus-per-task", 1), 1)
        needed.append(math.ceil(tasks / tasks_per_node))
    most = min(most, tasks or most, MAX_NODES)  # every node has a task
    return min(max([least, *needed]), most), most
