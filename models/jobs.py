"""The work: apps and jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from pulseplan.models.arrays import Floats, Ints, ReadOnlyArrays
from pulseplan.models.levers.extras import NO_EXTRAS, Extras

DEFAULT_VARIANT = "default"
TIME_LIMIT = "time_limit_s"  # a column of the jobs table


@dataclass(frozen=True, eq=False)
class AppCurve(ReadOnlyArrays):
    """How an app runs on a node type: one entry for each of the type's clocks."""

    speed: Floats  # seconds of work a second, above 0
    gpu_w: Floats
    bandwidth_gb_per_s: Floats | None = None  # of the node's memory, for each GPU or, without GPUs, each core
    cpu_w: Floats | None = None  # on a node without GPUs: what stands in for its type's figure
    variants: Mapping[str, "AppCurve"] = field(default_factory=dict)  # other memory strategies
    switch_s: float = 0.0  # the run time that a change of variant adds
    rebate_w: Floats | None = None  # set only by solvers: watts for each GPU that count against limits but are not paid

    @property
    def strategies(self) -> dict[str, "AppCurve"]:
        """The curve of each memory strategy by name: the default one first, and then the variants."""
        return {DEFAULT_VARIANT: self, **self.variants}


@dataclass(frozen=True, eq=False)
class Jobs(ReadOnlyArrays):
    """The campaign's jobs as columns, in the order of the jobs table."""

    ids: tuple[str, ...]
    app: tuple[str, ...]
    nodes: Ints
    gpus_per_node: Ints
    runtime_s: Floats  # at speed 1, above 0; NaN if given only by type, so read it through `runtime_on`
    release_s: Floats  # at least 0, not rounded
    deadline_s: Floats  # inf if there is none
    after: tuple[tuple[int, ...], ...]  # indices of the jobs that must finish first
    other_columns: pd.DataFrame  # `command` and whatever else the table holds, carried through
    runtime_by_type_s: Mapping[str, Floats] = field(default_factory=dict)  # NaN where `runtime_s` holds
    extras: Mapping[int, Extras] = field(default_factory=dict)  # only of the jobs that have any
    weight: Floats = field(default_factory=lambda: np.ones(0))  # how much each counts if it is late; 1 unless given
    # By job, for those that have any: the jobs in its `after` that must only have ended, and may have failed.
    after_any: Mapping[int, frozenset[int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not len(self.weight):  # the empty default stands for no weights given
            object.__setattr__(self, "weight", np.ones(len(self)))
        super().__post_init__()
        for own_s in self.runtime_by_type_s.values():
            own_s.flags.writeable = False

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def index_of(self) -> dict[str, int]:
        """The index of each job, by its id."""
        return {job_id: index for index, job_id in enumerate(self.ids)}

    @cached_property
    def parents_first(self) -> Ints:
        """The job indices in topological order. Raises graphlib.CycleError if the jobs wait for each other."""
        return np.fromiter(TopologicalSorter(dict(enumerate(self.after))).static_order(), np.int64, len(self))

    @property
    def has_weights(self) -> bool:
        """Whether some job's weight is not 1."""
        return bool((self.weight != 1).any())

    def must_succeed(self, job: int) -> list[int]:
        """Return the jobs that this one waits for, and without whose success it does not run."""
        return [parent for parent in self.after[job] if parent not in self.after_any.get(job, ())]

    def dependency_columns(self) -> dict[str, list[str]]:
        """Return the table's column `after`, and `after_any` if a job has any."""
        columns: dict[str, list[str]] = {"after": [], "after_any": []}
        for job, parents in enumerate(self.after):
            may_fail = self.after_any.get(job, ())
            columns["after"].append(" ".join(self.ids[parent] for parent in self.must_succeed(job)))
            columns["after_any"].append(" ".join(self.ids[parent] for parent in parents if parent in may_fail))
        return columns if any(columns["after_any"]) else {"after": columns["after"]}

    def extras_of(self, job: int) -> Extras:
        """Return a job's optional attributes, which are the defaults if it has none."""
        return self.extras.get(job, NO_EXTRAS)

    @cached_property
    def cores(self) -> Ints:
        """The cores that each job takes on each of its nodes."""
        cores = np.zeros(len(self), np.int64)
        cores[list(self.extras)] = [each.cores for each in self.extras.values()]
        return cores

    @cached_property
    def time_limit_s(self) -> Floats:
        """Each job's own time limit at the top clock: NaN where the user gave none, and inf for "unlimited"."""
        cells = self.other_columns.get(TIME_LIMIT, pd.Series(np.nan, range(len(self))))
        return np.asarray(pd.to_numeric(cells, errors="coerce").astype(np.float64))

    def runtime_on(self, type_name: str) -> Floats:
        """Return each job's run time at speed 1 on a node type. It is finite even for jobs that cannot use the type."""
        return self._runtimes_s.get(type_name, self._default_runtime_s)

    @cached_property
    def _default_runtime_s(self) -> Floats:
        """Each job's `runtime_s`, or its longest run time on any node type if it has them only by type."""
        longest_s = np.fmax.reduce([self.runtime_s, *self.runtime_by_type_s.values()])
        return _fill_nans(self.runtime_s, longest_s)

    @cached_property
    def _runtimes_s(self) -> dict[str, Floats]:
        return {name: _fill_nans(own_s, self._default_runtime_s) for name, own_s in self.runtime_by_type_s.items()}

    def select(self, keep: Sequence[int]) -> "Jobs":
        """Return the jobs at the indices `keep`, in that order. They do not wait for jobs that are left out."""
        rows, position = list(keep), {job: at for at, job in enumerate(keep)}
        return replace(
            self,
            **{name: getattr(self, name)[rows] for name in self._array_columns()},
            ids=tuple(self.ids[job] for job in rows),
            app=tuple(self.app[job] for job in rows),
            after=tuple(tuple(position[parent] for parent in self.after[job] if parent in position) for job in rows),
            after_any={
                at: frozenset(position[parent] for parent in self.after_any[job] if parent in position)
                for at, job in enumerate(rows)
                if job in self.after_any
            },
            other_columns=self.other_columns.iloc[rows].reset_index(drop=True),
            runtime_by_type_s={name: own_s[rows] for name, own_s in self.runtime_by_type_s.items()},
            extras={at: self.extras[job] for at, job in enumerate(rows) if job in self.extras},
        )

    def followed_by(self, others: "Jobs") -> "Jobs":
        """Return these jobs and then the others, each still waiting for the jobs that it waited for."""
        both, offset = (self, others), len(self)
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in both]) for name in self._array_columns()
        }
        runtimes_s = {
            name: np.concatenate([each.runtime_by_type_s.get(name, np.full(len(each), np.nan)) for each in both])
            for name in {**self.runtime_by_type_s, **others.runtime_by_type_s}
        }
        after_any = {offset + job: frozenset(offset + each for each in own) for job, own in others.after_any.items()}
        return Jobs(
            ids=self.ids + others.ids,
            app=self.app + others.app,
            after=self.after + tuple(tuple(offset + parent for parent in parents) for parents in others.after),
            after_any={**self.after_any, **after_any},
            other_columns=pd.concat([each.other_columns.astype("string") for each in both], ignore_index=True),
            runtime_by_type_s=runtimes_s,
            extras={**self.extras, **{offset + job: own for job, own in others.extras.items()}},
            **arrays,
        )

    def with_extras(self, extras: Mapping[int, Extras]) -> "Jobs":
        """Return the jobs with these optional attributes, by job, in place of those that they had."""
        merged = {**self.extras, **extras}
        return replace(self, extras={job: own for job, own in merged.items() if own != NO_EXTRAS})

    def _array_columns(self) -> list[str]:
        """Name the fields that are arrays with an entry for each job, so that no copy can forget a new one."""
        return [each.name for each in fields(self) if isinstance(getattr(self, each.name), np.ndarray)]

    def to_frame(self) -> pd.DataFrame:
        """Return the jobs table, with times in seconds from the campaign's start."""
        known = pd.DataFrame(
            {
                "id": self.ids,
                "app": self.app,
                "nodes": self.nodes,
                "gpus_per_node": self.gpus_per_node,
                "runtime_s": self.runtime_s,
                **{f"runtime_s.{name}": own_s for name, own_s in self.runtime_by_type_s.items()},
                "release_s": self.release_s,
                "deadline_s": np.where(np.isinf(self.deadline_s), np.nan, self.deadline_s),
                **self.dependency_columns(),
            }
        )
        if self.has_weights:
            known["weight"] = self.weight
        return pd.concat([known, self.other_columns.reset_index(drop=True)], axis="columns")


def _fill_nans(values: Floats, fallback: Floats) -> Floats:
    filled = np.where(np.isnan(values), fallback, values)
    filled.flags.writeable = False
    return filled
