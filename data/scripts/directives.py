"""What the readers of batch scripts share. A *directive* is an `#SBATCH` or `#PBS` line of a user's script."""

import math
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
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
    usable_nodes: frozenset[str]
    usable_types: frozenset[str]


@dataclass
class Request:
    """What a script asks for, apart from the nodes and GPUs that the jobs table has too."""

    options: dict[str, Value] = field(default_factory=dict)  # to pass on as they are
    time_limit_s: float = math.nan  # inf for unlimited
    name: str | None = None
    dependency: str = ""  # on jobs outside the plan, in the batch system's own syntax
    gpu_type: str | None = None


class Shapes:
    """The Shape of each job of a campaign, by job index. Jobs of one app and size share one cached Shape."""

    def __init__(self, cluster: Cluster, apps: Mapping[str, Mapping[str, AppCurve]], jobs: Jobs) -> None:
        self._cluster, self._apps, self._jobs = cluster, apps, jobs
        self._known: dict[tuple[str, int, int, int], Shape] = {}

    def __getitem__(self, job: int) -> Shape:
        jobs = self._jobs
        key = jobs.app[job], jobs.nodes.item(job), jobs.gpus_per_node.item(job), jobs.cores.item(job)
        if key not in self._known:
            self._known[key] = self._shape(*key)
        return self._known[key]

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
            if not word.startswith("-"):
                raise DirectiveError(f"{word!r} in the line {line!r} is no option; correct or remove the line")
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
