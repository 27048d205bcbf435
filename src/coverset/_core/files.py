"""Write a file so that it is either whole or untouched."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path to write to, which replaces `path` only if the block succeeds."""
    if is_device(path):
        yield Path(path)
        return
    target = Path(path).resolve()
    with _partial_file(path) as partial:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise now what `atomic_path` would raise later. Only trying tells, on every system."""
    if not is_device(path):
        with _partial_file(path):
            pass


def is_device(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is one such as /dev/null, which must never be replaced."""
    return Path(path).is_char_device() or Path(path).is_fifo()


@contextmanager
def _partial_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A new, empty file beside `path`. Errors about it name `path`, which the user knows."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Create it first.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Give a file name.")
    partial = target.with_name(f".{uuid.uuid4().hex[:12]}.partial{target.suffix}")
    try:
        partial.touch()
        yield partial
    except OSError as error:
        if error.strerror and str(error.filename or partial) == str(partial):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        if partial.exists():  # on a read-only disk, removing even a missing file fails
            partial.unlink()
