"""Read one batch script for an import: its size, its run time and what it waits for."""

import math
import re
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

from pulseplan.data.files import read_text
from pulseplan.data.scripts.directives import DirectiveError, Request, Shape, Size
from pulseplan.data.scripts.pbs import qsub_size
from pulseplan.data.scripts.reading import read_request, schedulers_of
from pulseplan.data.scripts.slurm_options import sbatch_options
from pulseplan.data.scripts.slurm_sizes import sbatch_size
from pulseplan.data.traces.scripts.comments import PREFIX, Comments, read_comments
from pulseplan.data.traces.widths import DEFAULT_GPUS_PER_NODE, NodeSize
from pulseplan.models.errors import InputError

_LIKE_A_DIRECTIVE = re.compile(r"\s*#(?:SBATCH|PBS)\s*-")
_DIRECTIVE = re.compile(r"#(?:SBATCH|PBS)[ \t]*-")


class Script(NamedTuple):
    """A batch script, with all that the jobs table needs to know of it."""

    path: Path
    size: Size  # its nodes, and its GPUs on each
    request: Request  # what its directives ask of the batch system
    comments: Comments  # what it tells the planner
    runtime_s: float  # from its comments, or else its time limit
    has_ignored_directives: bool  # whether a line looks like a directive, but is misplaced or oddly spaced

    @property
    def tasks(self) -> tuple[int | None, ...]:
        """The index of each of its jobs in its array, or a single None if it has no array."""
        return self.request.array.tasks if self.request.array else (None,)

    @property
    def job_name(self) -> str:
        """The name that the batch system would give its jobs."""
        return self.request.name or self.path.name


def read_script(path: Path, node: NodeSize, zone: tzinfo | None) -> Script:
    """Read a script, and refuse a directive that no plan could honour on any cluster.

    If it has lines for both Slurm and PBS, only Slurm's are read. `node` is the size to assume for one node, and
    `zone` is the time zone of dates without an offset.
    """
    text = read_text(path)
    scheduler = "pbs" if schedulers_of(text) == ["pbs"] else "slurm"
    node_gpus = node.gpus or DEFAULT_GPUS_PER_NODE
    try:
        if scheduler == "pbs":
            size = qsub_size(text, node_gpus)
        else:
            size = sbatch_size(sbatch_options(text), node_gpus, node.processors)
        # What depends on the cluster's nodes is checked when a campaign is loaded.
        # `read_request` refuses directives that disagree with the job's shape, which here is the script's own size.
        # True says that the job takes whole nodes. The empty sets are its usable nodes and node types, not yet known.
        shape = Shape(size.nodes, max(size.gpus_per_node, 1), True, frozenset(), frozenset())
        request, comments = read_request(text, scheduler, [shape]), read_comments(text, zone)
    except (DirectiveError, InputError) as error:
        raise InputError(f"{path}: {error}") from None
    runtime_s = request.time_limit_s if math.isnan(comments.runtime_s) else comments.runtime_s
    if not 0 < runtime_s < math.inf:
        raise InputError(
            f"{path}: it has no time limit in #SBATCH or #PBS lines before its first command, so its run time is "
            f"unknown; give it one, or add a line such as `{PREFIX} runtime=2h`"
        )
    return Script(path, size, request, comments, runtime_s, _has_ignored_directives(text))


def _has_ignored_directives(text: str) -> bool:
    """Whether a line looks like a directive, but is indented, oddly spaced or after the first command."""
    is_past_header = False
    for line in text.splitlines():
        is_past_header |= bool(line.strip()) and not line.lstrip().startswith("#")
        if _LIKE_A_DIRECTIVE.match(line) and (is_past_header or not _DIRECTIVE.match(line)):
            return True
    return False
