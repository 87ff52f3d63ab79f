"""Read and write whole files, and turn the operating system's errors into messages that tell the user what to do."""

import contextlib
import errno
import gzip
import os
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

from pulseplan.models import limits
from pulseplan.models.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"
_BLOCK_BYTES = 2**22  # read at a time, so that the size limit stops a huge gzip file early
_TRIAL_BYTES = 2**13  # written to find out whether a folder has space
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


@contextlib.contextmanager
def reading(path: str | Path) -> Iterator[None]:
    """Turn a failure to open or read `path` into an InputError."""
    try:
        yield
    except IsADirectoryError:
        raise InputError(f"{path}: this is a folder; name a file in it") from None
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path}: there is no such file; check the path") from None
    except PermissionError:
        raise InputError(f"{path}: no permission to read it; change the file's permissions") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip file is damaged ({error}); copy or compress it again") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}); check the file") from None


def too_large(path: str | Path) -> InputError:
    """Return the error for a file that exceeds the size limit."""
    return InputError(
        f"{path}: larger than the limit of {limits.MAX_FILE_BYTES:,} bytes after decompression; split or shorten it"
    )


def read_text(path: str | Path, *, errors: str = "strict") -> str:
    """The text of a UTF-8 file, gzipped or not, without its byte-order mark. Line ends stay as they are.

    `errors` is as for `bytes.decode`.
    """
    content = bytearray()
    with reading(path), Path(path).open("rb") as file:
        if Path(path).stat().st_size > limits.MAX_FILE_BYTES:
            raise too_large(path)
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
        while block := stream.read(_BLOCK_BYTES):
            if len(content) + len(block) > limits.MAX_FILE_BYTES:
                raise too_large(path)
            content += block
    try:
        return content.decode("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f'{path}, line {line}: not UTF-8 text; save the file as UTF-8 (in a spreadsheet, as "CSV UTF-8")'
        ) from None


def write_atomically(path: str | Path, content: str | bytes) -> None:
    """Write a file, and its folders, so that a reader sees the old content or the new, never a part."""
    target = Path(path)
    temporary = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        temporary.replace(target)
    except OSError as error:
        raise _unwritable(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def check_writable(directory: Path) -> None:
    """Raise InputError if an output folder cannot be written to. Call this before long work; it creates nothing."""
    existing = next(folder for folder in (directory, *directory.absolute().parents) if os.path.lexists(folder))
    if not existing.is_dir():
        raise InputError(f"{directory}: cannot be written, since {existing} is not a folder; choose another path")
    try:
        with tempfile.TemporaryFile(dir=existing) as trial:
            trial.write(bytes(_TRIAL_BYTES))  # a full disk still takes an empty file
    except OSError as error:
        raise _unwritable(directory, error) from None


def _unwritable(path: str | Path, error: OSError) -> InputError:
    fix = "free some space, or choose another path" if error.errno in _NO_SPACE else "choose another path"
    return InputError(f"{path}: cannot be written ({error.strerror}); {fix}")
