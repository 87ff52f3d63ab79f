"""Read a script's `#PBS` lines as OpenPBS's qsub reads them.

A job's `shape` is its size in the jobs table and the nodes that it can use, which its script must agree with. A *chunk*
is PBS's unit of a request: the resources wanted on one node.
"""

import re
from collections.abc import Iterator

from pulseplan.data.scripts.arrays import parse_array
from pulseplan.data.scripts.dependencies import take_dependencies
from pulseplan.data.scripts.directives import Request, Shape, Size, Value, check_count, directives, refusal

PREFIX = "#PBS"
CHUNK, ATTRIBUTE = "select.", "-W "  # before the names of a chunk's resources, and of attributes, among the options
_PLAN_SUBMITS = "the plan's own script submits the job", "remove the line"
_PLAN_PLACES = "the plan chooses the nodes", "remove it, and leave the nodes that must not be used out of the campaign"
# Each with the cause and the fix.
_REFUSED = {
    "t": ("it is Torque's way to ask for an array", "write it as -J, and read PBS_ARRAY_INDEX"),
    "a": ("the plan chooses the start", "give the time in the column release instead"),
    "nodes": ("it is the old way to ask for nodes", "write it as select=N:ngpus=G"),
    **dict.fromkeys(("host", "vnode"), _PLAN_PLACES),
    **dict.fromkeys(("h", "I", "z", "block"), _PLAN_SUBMITS),
}
_THROTTLE = "max_run_subjobs"  # the attribute that limits how many tasks of an array run at once
_BATCH_ID = re.compile(r"\d+(?:\[\d*\])?(?:[.@]\S+)?")  # with an optional array task and server
_WALLTIME = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?(\d{1,9}(?:\.\d+)?)")


def read_qsub(script: str, shape: Shape) -> Request:
    """Return what a script's `#PBS` lines ask for.

    Raises DirectiveError for a line that a plan for a job of this shape cannot honour.
    """
    request = Request()
    settings = list(_settings(script))
    for line, name, value, is_attribute in settings:
        _take(request, shape, line, name, value, is_attribute=is_attribute)
    for line, name, value, _ in settings:
        if name == _THROTTLE and request.array:
            request.array = request.array._replace(most_at_once=_count(line, value))
    if "S" in request.options and not script.startswith("#!") and not str(request.options["S"]).endswith("/bash"):
        raise refusal(f"{PREFIX} -S {request.options['S']}", "bash runs the script", "name its shell in a #! line")
    return request


def qsub_size(script: str, node_gpus: int) -> Size:
    """Return the nodes and GPUs that a script's `#PBS` lines ask for, where a node has `node_gpus` GPUs.

    Each chunk is a node. Without chunks, the job gets the fewest nodes that hold equally many of its GPUs.
    """
    nodes, gpus_per_node, total, is_exclusive = 0, 0, 0, False
    for line, name, value, _ in _settings(script):
        if name == "select":
            nodes, resources = _chunks(line, str(value))
            gpus_per_node = _count(line, resources.get("ngpus", "0"))
        elif name == "ngpus":
            total = _count(line, value)
        elif name == "place":
            is_exclusive = not {"excl", "exclhost"}.isdisjoint(str(value).split(":"))
    if total and not nodes:
        per_node = max(count for count in range(1, node_gpus + 1) if total % count == 0)
        return Size(total // per_node, per_node, rests_on_node_size=per_node < total)
    nodes = nodes or 1
    if is_exclusive and not (gpus_per_node or total):
        return Size(nodes, node_gpus, rests_on_node_size=True)
    return Size(nodes, gpus_per_node or total // nodes)


def _settings(script: str) -> Iterator[tuple[str, str, Value, bool]]:
    """Yield each option, resource and attribute: its directive, name and value, and whether it is an attribute."""
    for flag, value in directives(script, PREFIX):
        line = f"{PREFIX} {flag}" if value is True else f"{PREFIX} {flag} {value}"
        if flag in ("-l", "-W"):
            # A comma also separates the kinds of a dependency, which go on with a colon.
            for item in re.split(r",(?=[\w.-]+(?:[=,]|$))", str(value)):
                name, has_value, setting = item.partition("=")
                yield line, name, setting if has_value else "true", flag == "-W"
        else:
            yield line, flag[1:], value, False


def _take(request: Request, shape: Shape, line: str, name: str, value: Value, *, is_attribute: bool) -> None:
    """Check one option, resource or attribute, and put it into `request`."""
    if name in _REFUSED:
        raise refusal(line, *_REFUSED[name])
    if name == "walltime":
        if not (match := _WALLTIME.fullmatch(str(value))):
            raise refusal(line, "it is no time limit", "write it like 1:30:00")
        request.time_limit_s = 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + float(match[3])
    elif name == "select":
        _take_chunks(request, shape, line, str(value))
    elif name == "place":
        _check_place(shape, line, str(value))
    elif name == "ngpus":
        check_count(line, _count(line, value) / shape.nodes, "gpus_per_node", shape.gpus_per_node)
    elif name == "depend":
        take_dependencies(request, line, str(value), _BATCH_ID)
    elif name == "J":
        request.array = parse_array(line, value)
    elif name == "N":
        request.name = str(value)
    elif name != _THROTTLE:
        request.options[ATTRIBUTE + name if is_attribute else name] = value


def _chunks(line: str, select: str) -> tuple[int, dict[str, str]]:
    """Return the number of chunks in a `select` statement, and their resources, which must be the same for all."""
    chunks, kinds = 0, []
    for chunk in select.split("+"):
        items = chunk.split(":")
        chunks += _count(line, items.pop(0)) if "=" not in items[0] else 1
        kinds.append(dict(item.partition("=")[::2] for item in items))
    if any(kind != kinds[0] for kind in kinds):
        raise refusal(line, "its chunks differ", "ask for the same on every node")
    if not chunks:
        raise refusal(line, "it asks for no node", "ask for one or more")
    return chunks, kinds[0]


def _take_chunks(request: Request, shape: Shape, line: str, select: str) -> None:
    """Check a `select` statement, and put its resources into `request`. A plan gives each node one chunk."""
    chunks, resources = _chunks(line, select)
    check_count(line, chunks, "nodes", shape.nodes)
    for name, amount in resources.items():
        if name in ("host", "vnode"):
            raise refusal(line, *_PLAN_PLACES)
        if name == "ngpus":
            check_count(line, _count(line, amount), "gpus_per_node", shape.gpus_per_node)
        else:
            request.options[CHUNK + name] = amount


def _check_place(shape: Shape, line: str, place: str) -> None:
    for part in place.split(":"):
        if part in ("excl", "exclhost") and not shape.takes_whole_nodes:
            cause = "the jobs table gives the job only part of a node, so others may be planned beside it"
            raise refusal(line, cause, "remove it, or give the job all of a node's GPUs")
        if part.startswith("group") or (part == "pack" and shape.nodes > 1):
            raise refusal(line, *_PLAN_PLACES)


def _count(line: str, value: Value) -> int:
    if not re.fullmatch(r"\d{1,9}", str(value)):
        raise refusal(line, f"{value!r} is no count", "write a whole number")
    return int(value)
