"""The folder that a command writes to, and the checks on what it may replace there.

Each folder has a *record* of the command that wrote each file there, with a digest that shows any later edit.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pulseplan.data.files import check_writable, reading, write_atomically
from pulseplan.data.outputs.record import Written, add_to_record, digest_of, read_record
from pulseplan.data.outputs.unrecorded import is_recognised
from pulseplan.models.errors import InputError


@dataclass(frozen=True)
class Destination:
    """A folder that a command writes to. Files are named by their paths from it.

    Without `overwrite`, a file is replaced only if the same command wrote it and it has not changed since, or if
    nothing is lost by that. An input is never replaced.
    """

    folder: Path
    command: str  # as the user types it, such as "import jobs"
    inputs: Collection[Path] = ()
    overwrite: bool = False
    advice: str = "choose another path, or add --overwrite"

    def check(self, names: Iterable[str], contents: Mapping[str, bytes] | None = None) -> None:
        """Raise InputError unless all these files may be replaced or removed.

        `contents` has the new content of files, where it is known. A file that already has its new content passes.
        """
        names = list(names)
        self.check_inputs(names)
        check_writable(self.folder)
        record = read_record(self._real_folder)
        for name in names:
            path = self._real_folder / name
            with reading(self.folder / name):
                if path.exists() and not path.is_file():
                    raise InputError(
                        f"{self.folder / name}: cannot be written, since it is no file; choose another path"
                    )
                content = (contents or {}).get(name)
                if self.overwrite or not os.path.lexists(path) or _loses_nothing(path, content):
                    continue
                if name not in record and content is not None and _only_gains_columns(path, content):
                    continue
                if cause := self._why_kept(name, record):
                    raise InputError(f"{self.folder / name}: {cause}; {self.advice}")

    def check_inputs(self, names: Iterable[str]) -> None:
        """Refuse to write over an input, by whatever path or link it is reached."""
        taken = {key for path in self.inputs for key in _identities(path)}
        for name in names:
            if not taken.isdisjoint(_identities(self.folder / name)):
                raise InputError(
                    f"{self.folder / name}: this is an input of `{self.command}`, and is never replaced; "
                    "write to another path"
                )

    def allows(self, names: Iterable[str]) -> bool:
        """Whether all these files pass `check`."""
        try:
            self.check(names)
        except InputError:
            return False
        return True

    @contextmanager
    def replacing(self, names: Iterable[str], contents: Mapping[str, bytes] | None = None) -> Iterator[None]:
        """Check these files before the block. After it, record those that were written, even if the block failed."""
        before = {name: _version(self._real_folder / name) for name in names}
        self.check(before, contents)
        try:
            yield
        finally:
            if changed := [name for name, version in before.items() if _version(self._real_folder / name) != version]:
                add_to_record(self._real_folder, self.command, changed)

    def write(self, contents: Mapping[str, str | bytes]) -> list[Path]:
        """Write these files, unless any of them is refused, and return their paths."""
        encoded = {name: each.encode() if isinstance(each, str) else each for name, each in contents.items()}
        with self.replacing(encoded, encoded):
            for name, content in encoded.items():
                write_atomically(self.folder / name, content)
        return [self.folder / name for name in encoded]

    @property
    def _real_folder(self) -> Path:
        """The folder with links and `..` resolved. A path such as `absent/..` exists only once its folders are made."""
        return Path(os.path.realpath(self.folder))

    def _why_kept(self, name: str, record: Mapping[str, Written]) -> str | None:
        """Return the reason why an existing file must not be replaced, or None if it may be."""
        path, written = self._real_folder / name, record.get(name)
        if path.is_symlink():
            return "a link is there"
        if written is None:
            # A file that the record does not list may still be replaced if it looks as this command leaves it.
            is_own = is_recognised(self.command, self._real_folder, name, record)
            return None if is_own else f"the file exists, and is not known as an output of `{self.command}`"
        if written.sha256 != digest_of(path):
            return f"the file has been changed since `{written.command}` wrote it"
        return None if written.command == self.command else f"the file exists, and `{written.command}` wrote it"


def paths_among(*given: object) -> tuple[Path, ...]:
    """Return the absolute paths among some arguments, which may also be tables, None, or lists or dicts of those."""
    paths: list[Path] = []
    for each in given:
        if isinstance(each, str | Path):
            paths.append(Path(each).absolute())
        elif isinstance(each, Mapping | list | tuple):
            paths += paths_among(*(each.values() if isinstance(each, Mapping) else each))
    return tuple(paths)


def _identities(path: Path) -> list[object]:
    """Return the keys by which two paths are known to be one file.

    One is the real path, which even an absent file has. The other is the inode, which sees through letter case and hard
    links.
    """
    real = Path(os.path.realpath(path))
    try:
        status = real.stat()
    except OSError:
        return [real]
    return [real, (status.st_dev, status.st_ino)] if status.st_ino else [real]


def _version(path: Path) -> tuple[int, int] | None:
    """Return the file's inode and modification time, which change when it is written, or None if it is absent."""
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _loses_nothing(path: Path, content: bytes | None) -> bool:
    """Whether the file already has this content, or is empty, as one from `mktemp` is."""
    if path.is_symlink():
        return False
    size = path.stat().st_size
    return size == 0 or (content is not None and size == len(content) and path.read_bytes() == content)


def _only_gains_columns(path: Path, content: bytes) -> bool:
    """Whether the content is the file's own table, with more columns at its end."""
    if path.suffix.lower() != ".csv" or path.is_symlink() or path.stat().st_size > len(content):
        return False
    old_rows, rows = path.read_bytes().splitlines(), content.splitlines()
    return len(old_rows) == len(rows) and all(
        row.startswith(old + b",") for old, row in zip(old_rows, rows, strict=True)
    )
