"""Checkpoint files, from which a search resumes. Each is a NumPy archive with a JSON header, and no pickled objects.

The arrays are the state of the genetic algorithm (`ga`) or the ant colony (`aco`). They are by *segment*, since the
search takes a job that is cut at its own checkpoints, or split among sites, as several.

The genetic algorithm keeps a population of packings, or of genomes, in which each *gene* is a number from 0 to 1. The
ant colony also keeps *pheromone*: a weight above 0 and up to 1 on each option of each decision for a segment.
"""

import io
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, NonNegativeInt, model_validator

from pulseplan.data.files import reading, too_large, write_atomically
from pulseplan.models import limits
from pulseplan.models.errors import InputError
from pulseplan.models.schedule import PULSE_COLUMNS, Schedule

FORMAT = 3
_ARRAYS = ("packings", "failures", "pheromone", "genomes")
# Each shape is (decisions, options). The keys are also the formats that can be read.
_PHEROMONE_SHAPES = {1: (4, 8), 2: (2, 16), 3: (2, 16)}  # for one segment, by format
_GENES = 5  # for one segment


class _Version(BaseModel):
    """The one field that is read before the rest, so that a newer format gets its own message."""

    format: int


class Header(_Version):
    """The part of a checkpoint that is stored as JSON: the job ids, the search's progress and the best schedule."""

    model_config = ConfigDict(extra="forbid")

    jobs: list[str]
    segments: list[str] = []  # the ids in the order of the arrays: those of the jobs, unless some are cut or split
    method: Literal["ga", "aco"] | None = None
    seed: NonNegativeInt = 0
    generation: NonNegativeInt = 0
    improved_at: NonNegativeInt = 0  # the generation of the last improvement
    schedule: dict[str, dict[str, list[str] | list[float]]] | None = None  # the best valid one, by table and column

    @model_validator(mode="before")
    @classmethod
    def _from_earlier_formats(cls, fields: Any) -> Any:
        """Formats 1 and 2 know no levers: the arrays are by job, and the schedule is a list of `pulses`."""
        if not isinstance(fields, dict) or fields.get("format") not in (1, 2):
            return fields
        fields = dict(fields, segments=fields.get("jobs"))
        if (rows := fields.pop("pulses", None)) is not None:
            fields["schedule"] = {"pulses": pd.DataFrame(rows, columns=list(PULSE_COLUMNS)).to_dict("list")}
        return fields


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The saved state of a search: its header, and the arrays of the genetic algorithm or the ant colony."""

    header: Header
    # [packing, segment, 4]: the position of its mode among the segment's own, and its host, start and end
    packings: NDArray[Any] | None = None
    # [failure, 4]: the segment, mode, start and end of each time window that could not be given nodes
    failures: NDArray[Any] | None = None
    pheromone: NDArray[Any] | None = None  # [segment, decision, option]
    genomes: NDArray[Any] | None = None  # [genome, segment, gene]: random keys, in place of the packings

    @property
    def schedule(self) -> Schedule | None:
        """The best valid schedule that the search had found, or None if it had found none."""
        if self.header.schedule is None:
            return None
        tables = {name: pd.DataFrame(columns) for name, columns in self.header.schedule.items()}
        return Schedule.from_frame(tables.pop("pulses"), **tables)

    def with_schedule(self, schedule: Schedule) -> "Checkpoint":
        """Return the checkpoint with this schedule, and all its tables, in place of its own."""
        tables = {name: table.to_dict("list") for name, table in {"pulses": schedule.pulses, **schedule.tables}.items()}
        return replace(self, header=self.header.model_copy(update={"schedule": tables}))


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Write a checkpoint atomically, so that an interrupted write leaves the previous one intact."""
    arrays = {name: array for name in _ARRAYS if (array := getattr(checkpoint, name)) is not None}
    content = io.BytesIO()
    np.savez(content, header=np.frombuffer(checkpoint.header.model_dump_json().encode(), np.uint8), **arrays)
    write_atomically(path, content.getvalue())


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint. Raises InputError if the file is damaged, too large or in another format."""
    with reading(path):
        if path.stat().st_size > limits.MAX_FILE_BYTES:
            raise too_large(path)
        content = path.read_bytes()
    try:
        arrays = _unpacked(content)
        text = arrays.pop("header").tobytes()
        if (version := _Version.model_validate_json(text).format) not in _PHEROMONE_SHAPES:
            raise InputError(f"{path}: the checkpoint has format {version}, not {FORMAT}; upgrade pulseplan")
        checkpoint = Checkpoint(Header.model_validate_json(text), **arrays)
        if _is_consistent(checkpoint):
            return _migrated(checkpoint)
    except InputError:
        raise
    except Exception:  # zipfile, each of its decompressors and numpy answer a changed byte with errors of their own
        pass
    raise InputError(f"{path}: not a checkpoint, or a damaged one; remove it or name another file")


def _unpacked(content: bytes) -> dict[str, NDArray[Any]]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > limits.MAX_FILE_BYTES:
            raise zipfile.BadZipFile  # members are not compressed, so none is rightly larger than the file
        # Each member is read to its end first, since only then is its checksum compared.
        members = {Path(name).stem: archive.read(name) for name in archive.namelist()}
    return {name: np.lib.format.read_array(io.BytesIO(member)) for name, member in members.items()}


def _migrated(checkpoint: Checkpoint) -> Checkpoint:
    """Bring a checkpoint to the current format.

    Format 1 has only genomes, which a search decodes when it resumes. Its pheromone was on those genes, so a colony
    lays new pheromone on the best of them.
    """
    header = checkpoint.header
    pheromone = None if header.format == 1 else checkpoint.pheromone
    return replace(checkpoint, header=header.model_copy(update={"format": FORMAT}), pheromone=pheromone)


def _is_consistent(checkpoint: Checkpoint) -> bool:
    """Whether the arrays agree with the header in presence and shape, and hold only values that they can."""
    header, segments = checkpoint.header, len(checkpoint.header.segments)
    packings, failures, pheromone, genomes = (getattr(checkpoint, name) for name in _ARRAYS)
    checks = [(header.method is None) == (packings is None and genomes is None)]
    if header.schedule is not None:
        checks.append(_is_schedule(checkpoint))
    if packings is not None:
        # -1 stands for a missing segment's mode, or for no host.
        checks += [packings.size > 0, packings.shape[1:] == (segments, 4), _are_numbers(packings, -1, limits.MAX_SLOTS)]
    if failures is not None:
        checks += [failures.shape[1:] == (4,), _are_numbers(failures, 0, max(limits.MAX_SLOTS, segments))]
        checks.append((failures[:, 0] < segments).all())
    if pheromone is not None:
        checks += [
            pheromone.shape == (segments, *_PHEROMONE_SHAPES[header.format]),
            ((pheromone > 0) & (pheromone <= 1)).all(),
        ]
    if genomes is not None:
        checks += [genomes.size > 0, genomes.shape[1:] == (segments, _GENES), ((genomes >= 0) & (genomes <= 1)).all()]
    return all(checks)


def _is_schedule(checkpoint: Checkpoint) -> bool:
    try:
        return checkpoint.schedule is not None
    except InputError:
        return False


def _are_numbers(array: NDArray[Any], least: int, most: int) -> bool:
    return array.dtype.kind == "i" and bool(((array >= least) & (array <= most)).all())
