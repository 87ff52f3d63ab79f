"""Checkpoint files, from which a search resumes. Each is a NumPy archive with a JSON header, and no pickled objects."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, NonNegativeInt

from pulseplan.data.files import reading, too_large, write_atomically
from pulseplan.models import limits
from pulseplan.models.errors import InputError
from pulseplan.models.schedule import PULSE_COLUMNS, Schedule

FORMAT = 1
_SHAPES = {"genomes": (5,), "pheromone": (4, 8)}  # the shape of each array for one job


class _Version(BaseModel):
    format: int


class Header(_Version):
    """The part of a checkpoint that is stored as JSON: the job ids, the search's progress and the best schedule."""

    model_config = ConfigDict(extra="forbid")

    jobs: list[str]  # in the order of the arrays
    method: Literal["ga", "aco"] | None = None
    seed: NonNegativeInt = 0
    generation: NonNegativeInt = 0
    improved_at: NonNegativeInt = 0
    pulses: list[tuple[str, str, float, float, float]] | None = None  # of the best valid schedule


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The saved state of a search: its header, and the arrays of the genetic algorithm or the ant colony."""

    header: Header
    genomes: NDArray[Any] | None = None  # [genome, job, gene], if the header names a method
    pheromone: NDArray[Any] | None = None  # [job, decision, option]

    @property
    def schedule(self) -> Schedule | None:
        """The best valid schedule that the search had found, or None if it had found none."""
        pulses = self.header.pulses
        return None if pulses is None else Schedule.from_frame(pd.DataFrame(pulses, columns=list(PULSE_COLUMNS)))


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Write a checkpoint atomically, so that an interrupted write leaves the previous one intact."""
    arrays = {name: array for name in _SHAPES if (array := getattr(checkpoint, name)) is not None}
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
        if (version := _Version.model_validate_json(text).format) != FORMAT:
            raise InputError(f"{path}: the checkpoint has format {version}, not {FORMAT}; upgrade pulseplan")
        checkpoint = Checkpoint(Header.model_validate_json(text), **arrays)
        if _is_consistent(checkpoint):
            return checkpoint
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


def _is_consistent(checkpoint: Checkpoint) -> bool:
    """Whether the arrays agree with the header in presence and shape, and hold only values from 0 to 1."""
    jobs, genomes, pheromone = len(checkpoint.header.jobs), checkpoint.genomes, checkpoint.pheromone
    if genomes is None:
        return checkpoint.header.method is None
    fits = genomes.size > 0 and genomes.shape[1:] == (jobs, *_SHAPES["genomes"])
    fits &= pheromone is None or pheromone.shape == (jobs, *_SHAPES["pheromone"])
    return fits and all(((array >= 0) & (array <= 1)).all() for array in (genomes, pheromone) if array is not None)
