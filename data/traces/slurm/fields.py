"""The sacct fields that matter here, by lower-case name, and what their cells look like."""

import re
from collections.abc import Sequence

# Each of these groups has the fields that can give one kind of figure, such as a job's id or its time limit.
IDS = ("jobid", "jobidraw")
ELAPSED = ("elapsedraw", "elapsed")
TIMES = ("submit", "eligible", "start", "end")
PROCESSORS = ("alloccpus", "ncpus", "reqcpus")
NODES = ("allocnodes", "nnodes", "reqnodes")
LIMITS = ("timelimitraw", "timelimit")
RESOURCE_LISTS = ("alloctres", "reqtres", "allocgres", "reqgres")
# These are filled in for a job and blank for its steps, so they tell the two apart where an id is cut off.
BLANK_IN_STEPS = ("partition", "user", *LIMITS, "reqtres")
# Those whose values are read.
USED = frozenset((*IDS, *ELAPSED, *TIMES, *PROCESSORS, *NODES, *RESOURCE_LISTS, "nodelist", "user", "cluster"))

# Users write these, so they can hold the delimiter or a line break.
FREE_TEXT = frozenset((
    "jobname", "comment", "admincomment", "systemcomment", "constraints", "submitline", "workdir", "extra", "wckey",
    "container", "stdin", "stdout", "stderr",
))  # fmt: skip
# The names by which a header is recognised as sacct's.
KNOWN = USED | FREE_TEXT | {*BLANK_IN_STEPS, "account", "state", "exitcode", "maxrss", "qos", "cputime", "totalcpu"}

# What SLURM_TIME_FORMAT=relative prints for today, for nearby days, for this year and for other years.
RELATIVE_TIME = (
    r"\d\d:\d\d:\d\d|(?:Ystday|Tomorr|Mon|Tue|Wed|Thu|Fri|Sat|Sun) \d\d:\d\d(?::\d\d)?"
    r"|\d\d? (?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) (?:\d\d:\d\d|\d{4})"
)

# Alternatives to append to a pattern: what sacct prints in place of a time that it does not have.
_NONE = "|Unknown|None|INVALID"
# What the cells of these fields always look like.
# sacct ends a cell with + if it is cut off, as in `CANCELLED b+` for `CANCELLED by 1000`.
_SHAPES = {
    name: re.compile(shape)
    for names, shape in (
        (IDS, r"\d[\d_+\[\],%:-]*(?:\.[\w+.]*)?"),
        (ELAPSED, r"[\d:.-]*\+?" + _NONE),
        (TIMES, r"\d{4}-\d\d-\d\d[T \d:.+Z-]*|\d*|" + RELATIVE_TIME + _NONE),
        ((*PROCESSORS, *NODES), r"[\d.KMG-]*\+?"),
        (("alloctres", "reqtres"), r"(?:[^\s=+]*[=+]\S*)?"),
        (("exitcode",), r"(?:\d+:\d+)?"),
        (("state",), r"[A-Z_]*(?: b?y? ?\d*)?\+?"),
    )
    for name in names
}
# What other fields hold as a rule. A site may differ, so these only choose among the ways to split a row.
_USUAL_SHAPES = {
    name: re.compile(shape)
    for names, shape in (
        (LIMITS, r"[\d:-]*|UNLIMITED|Partition_Limit|INVALID"),
        (("cputime", "totalcpu", "usercpu", "systemcpu", "suspended", "reserved", "planned"), r"[\d:.-]*|INVALID"),
        (("uid", "gid", "priority", "ntasks", "cputimeraw", "consumedenergyraw"), r"\d*"),
        (("reqmem", "maxrss", "maxvmsize", "consumedenergy"), r"(?:[\d.]+[KMGTP?]?[nc]?)?"),
        (("user", "group", "account", "cluster", "partition", "qos", "reservation"), r"[\w.@,\\-]*"),
        (("nodelist",), r"[\w.,\[\]-]*|None assigned"),
        (("",), ""),  # what follows the last delimiter of sacct -p
    )
    for name in names
}


def fits(name: str, cell: str) -> bool:
    """Whether the cell can be a value of this field."""
    return name not in _SHAPES or bool(_SHAPES[name].fullmatch(cell.strip()))


def is_usual(name: str, cell: str) -> bool:
    """Whether the cell looks as this field's values do on most clusters."""
    return fits(name, cell) and (name not in _USUAL_SHAPES or bool(_USUAL_SHAPES[name].fullmatch(cell)))


def first_invalid_column(names: Sequence[str], cells: Sequence[str]) -> int | None:
    """Return the index of the first cell that cannot be a value of its field, which shows a wrong split, or None."""
    for column, (name, cell) in enumerate(zip(names, cells, strict=True)):
        if not fits(name, cell):
            return column
    return None
