"""What the readers of batch scripts share. A *directive* is an `#SBATCH` or `#PBS` line of a user's script."""

import math
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from pulseplan.models.cluster import Cluster
from pulseplan.models.jobs import AppCurve, Jobs

Value = str | float | bool


class DirectiveError(Exception):
    """A directive that cannot be read or honoured. The message names it, and says what to do."""


class Shape(NamedTuple):
    """What the jobs table says of a job, which its script must agree with."""

    nodes: int
    gpus_per_node: int
    takes_whole_nodes: bool  # on every node type that it can use
    usable_nodes: frozenset[str]  # empty during an import, when the cluster is not known
    usable_types: frozenset[str]


class Size(NamedTuple):
    """The nodes and GPUs that a script asks for."""

    nodes: int
    gpus_per_node: int  # 0 if it asks for none
    rests_on_node_size: bool = False  # whether nodes with more GPUs would make it another size
    may_lack_processors: bool = False  # whether its tasks may need more nodes, since a node's processors are unknown


class JobArray(NamedTuple):
    """A script that runs once for each of several indices. Each such run is a *task*."""

    tasks: tuple[int, ...]  # the indices, in ascending order
    step: int  # as the batch system tells it to the tasks
    most_at_once: int  # the throttle, or 0 for none
    indices: str  # as the script spells them


@dataclass
class Request:
    """What a script asks for, apart from the nodes and GPUs that the jobs table has too."""

    options: dict[str, Value] = field(default_factory=dict)  # to pass on as they are
    time_limit_s: float = math.nan  # inf for unlimited
    name: str | None = None
    dependency: str = ""  # on jobs outside the plan, in the batch system's own syntax
    # Its dependencies that no batch id names: `singleton`, or a kind and a script's name, as in `afterok:prepare`.
    named_dependencies: list[str] = field(default_factory=list)
    gpu_type: str | None = None
    gets_unasked_gpus: bool = False  # it asks for some of a node's GPUs, but gets all since it is exclusive
    array: JobArray | None = None
    task: int | None = None  # the index in `array` for which the jobs table's row stands

    @property
    def options_for_table(self) -> list[str]:
        """Its array and its named dependencies. These are not passed on, so the jobs table must stand for them."""
        array = [f"array={self.array.indices}%{self.array.most_at_once}"] if self.array else []
        return [*array, *self.named_dependencies]


class Shapes:
    """By job index, a job's Shape at its own width and then at each other width that the plan may give it."""

    def __init__(self, cluster: Cluster, apps: Mapping[str, Mapping[str, AppCurve]], jobs: Jobs) -> None:
        self._cluster, self._apps, self._jobs = cluster, apps, jobs
        self._cached_shape = cache(self._shape)

    def __getitem__(self, job: int) -> tuple[Shape, ...]:
        jobs = self._jobs
        widths = jobs.nodes.item(job), *(width for width, _ in jobs.extras_of(job).widths)
        app, gpus, cores = jobs.app[job], jobs.gpus_per_node.item(job), jobs.cores.item(job)
        return tuple(self._cached_shape(app, width, gpus, cores) for width in widths)

    def _shape(self, app: str, nodes: int, gpus: int, cores: int) -> Shape:
        cluster = self._cluster
        usable: set[str] = set()
        types: set[str] = set()
        is_whole = True
        for (_, index), members in cluster.pools.items():
            node_type = cluster.node_types[index]
            fits = gpus <= node_type.gpus and cores <= node_type.cores and nodes <= len(members)
            if fits and node_type.name in self._apps[app]:
                usable.update(cluster.nodes.names[node] for node in members)
                types.add(node_type.name)
                is_whole &= gpus == node_type.gpus if node_type.gpus else cores == node_type.cores
        return Shape(nodes, gpus, is_whole, frozenset(usable), frozenset(types))


def directives(script: str, prefix: str) -> Iterator[tuple[str, str | bool]]:
    """Yield each flag and its value, from the lines that begin with `prefix` before the script's first command.

    A flag without a value has True.
    """
    for line in script.splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            return
        if not line.startswith((f"{prefix} ", f"{prefix}\t", f"{prefix}-")):
            continue
        try:
            words = shlex.split(line.removeprefix(prefix), comments=True)
        except ValueError as error:
            raise DirectiveError(f"the line {line!r} cannot be read ({error}); correct it") from None
        while words:
            word = words.pop(0)
            if word in ("hetjob", "packjob"):
                raise refusal(line, "a job has the same nodes and GPUs throughout", "submit this one outside the plan")
            if not word.startswith("-"):
                raise DirectiveError(
                    f"{word!r} in the line {line!r} is no option; correct it, or quote a value with spaces"
                )
            if word.startswith("--"):
                flag, _, value = word.partition("=")
            else:
                flag, value = word[:2], word[2:]
            if not value and words and not words[0].startswith("-"):
                value = words.pop(0)
            yield flag, value or True


def has_directives(script: str, prefix: str) -> bool:
    """Whether the script has any directive with this prefix, even one that cannot be read."""
    try:
        return any(directives(script, prefix))
    except DirectiveError:
        return True


def refusal(line: str, cause: str, fix: str) -> DirectiveError:
    """Return the error for a directive that a plan cannot honour."""
    return DirectiveError(f"`{line}` cannot be honoured, since {cause}; {fix}")


def check_count(line: str, asked: float, column: str, planned: int) -> None:
    """Refuse a script that asks for another number of nodes or GPUs than the jobs table has."""
    if asked != planned:
        raise refusal(line, f"it makes {column} {asked:g}, and the jobs table has {planned}", "correct one of the two")
