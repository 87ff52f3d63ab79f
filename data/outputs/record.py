"""A folder's record of what was written there: for each file, the command and a digest of the content."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pulseplan.data.files import reading, write_atomically
from pulseplan.models.errors import InputError

RECORD = ".pulseplan-written.json"
_FORMAT = 1


class Written(NamedTuple):
    """One entry of the record: the command that wrote a file, and the digest of what it wrote."""

    command: str
    sha256: str


def digest_of(path: Path) -> str:
    """Return the SHA-256 digest of a file, in hexadecimal."""
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_record(folder: Path) -> dict[str, Written]:
    """Return a folder's record, by each file's path from the folder. An absent or damaged record counts as empty."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        content = json.loads((folder / RECORD).read_bytes())
        if content["format"] == _FORMAT:
            return {name: Written(**entry) for name, entry in content["files"].items()}
    return {}


def add_to_record(folder: Path, command: str, names: Iterable[str]) -> None:
    """Record that `command` wrote what these files hold, and drop the entries of files that are gone."""
    with suppress(InputError):  # a full disk must not cost the output; at worst the next run asks for --overwrite
        added = {name: Written(command, digest_of(folder / name)) for name in names if (folder / name).is_file()}
        kept = {name: entry for name, entry in read_record(folder).items() if (folder / name).is_file()}
        files = {name: entry._asdict() for name, entry in sorted((kept | added).items())}
        write_atomically(folder / RECORD, json.dumps({"format": _FORMAT, "files": files}, indent=1) + "\n")


def holds_edits(folder: Path) -> bool:
    """Whether any file in or below the folder has changed since it was written."""
    return any(
        (path := record.parent / name).is_file() and digest_of(path) != entry.sha256
        for record in folder.rglob(RECORD)
        for name, entry in read_record(record.parent).items()
    )
