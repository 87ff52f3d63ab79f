"""Put an example's files in a folder."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pulseplan.data.examples.cosmology import cosmology_files
from pulseplan.data.examples.levers import LEVER_KINDS, lever_files
from pulseplan.data.files import write_atomically
from pulseplan.models.errors import InputError, suggest

# Each kind gives the text of its files by name, the same on every call.
KINDS: dict[str, Callable[[], dict[str, str]]] = {
    "cosmology": cosmology_files,
    **{kind: partial(lever_files, kind) for kind in LEVER_KINDS},
}


def write_example(directory: str | Path, kind: str = "cosmology") -> Path:
    """Write a synthetic campaign and return the path of its campaign.toml. Files that differ are never replaced."""
    if kind not in KINDS:
        raise InputError(f"unknown kind of example {kind!r}: {suggest(kind, KINDS)}")
    folder = Path(directory)
    contents = {folder / name: text.encode() for name, text in KINDS[kind]().items()}
    try:
        if in_the_way := [path.name for path, content in contents.items() if _differs(path, content)]:
            raise InputError(
                f"{folder} already holds {', '.join(in_the_way)}, which the example would overwrite with other "
                "content; name another folder, or remove what you do not need"
            )
    except OSError as error:
        raise InputError(f"{folder}: cannot write the example here: {error.strerror}; name another folder") from error
    for path, content in contents.items():
        write_atomically(path, content)
    return folder / "campaign.toml"


def _differs(path: Path, content: bytes) -> bool:
    return path.exists() and (path.stat().st_size != len(content) or path.read_bytes() != content)
