"""A saved file: a ZIP archive of one JSON manifest, raw arrays and users' models."""

import io
import json
import os
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from coverset._core.errors import FormatError
from coverset._core.files import atomic_path, is_device
from coverset._storage.absent import MODEL, Omissions, Returned
from coverset._storage.limits import allowance, read_json, read_member
from coverset._storage.migrations import VERSION, migrate
from coverset._storage.notation import Decoder, Encoder, build
from coverset._storage.saveable import Saveable, State

FORMAT = "coverset"
MOST_BYTES = 8 * 2**30
_MOST_MANIFEST_BYTES = 2**29
_MOST_BYTES_READ_AT_ONCE = 2**23
_MANIFEST = "manifest.json"


def write(saved: Saveable, path: str | os.PathLike[str]) -> dict[str, object] | None:
    """Write `saved` to `path`, whole or not at all. It gives the parts that were left out."""
    # Reading the file back checks every model in it. Only if that fails, or cannot be done, is each
    # model tried on its own, to find those to leave out.
    if not is_device(path):
        with suppress(FormatError):
            return _write(saved, path, tries_models=False)
    return _write(saved, path, tries_models=True)


def _write(
    saved: Saveable, path: str | os.PathLike[str], *, tries_models: bool
) -> dict[str, object] | None:
    encoder = Encoder(omissions := Omissions(saved), tries_models)
    content, members = encoder.encode(saved), encoder.members
    head = {"format": FORMAT, "version": VERSION, "checksum": _checksum(content)}
    if arguments := omissions.arguments():
        head["absent"] = omissions.marks()
    manifest = json.dumps(head | {"content": content}).encode()
    if len(manifest) > _MOST_MANIFEST_BYTES or sum(map(len, members.values())) > MOST_BYTES:
        raise FormatError(f"Cannot save {path}: it is past the format's limit of 8 GiB.")
    with atomic_path(path) as partial:
        with zipfile.ZipFile(partial, "w") as archive:
            for name, data in {_MANIFEST: manifest, **members}.items():
                # A bare ZipInfo has a fixed date, so equal objects give equal files.
                packing = zipfile.ZIP_DEFLATED if _shrinks(data) else zipfile.ZIP_STORED
                archive.writestr(zipfile.ZipInfo(name), data, packing, compresslevel=1)
        if not encoder.is_plain and partial.is_file():
            with _blaming(f"Cannot save {path}, as it would not load: it"):
                _read(partial, arguments)
        if arguments:
            warnings.warn(omissions.warning(path), stacklevel=4)
    return arguments or None


def load(path: str | os.PathLike[str], *, model: object = None, **parts: object) -> Any:
    """Open a calibration, model, stream or monitor that `save` or the command line wrote.

    Nothing in the file is run, no other file is read, and memory is in proportion to its size.

    Parameters
    ----------
    path : str or path
        The file.
    model : object, optional
        If `save` warned that it left the model out: the `estimator_` of what was saved.
    **parts
        Anything else that it left out, such as a function given as `group_by`.

    Raises
    ------
    FormatError
        If the file is damaged, of another format or from a newer coverset; or if a part that it
        lacks is not given, or is not the one that was saved.
    """
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise FormatError(f"{path} is not a coverset file. Those are written by `save`.")
    with _blaming(str(path)):
        return _read(path, parts if model is None else {MODEL: model, **parts})


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        error.args = (f"{subject} {error}", *error.args[1:])
        raise
    except Exception as error:  # damage can surface from zipfile, zlib, json or a constructor
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).split("\n")[0]
        raise FormatError(
            f"{subject} is damaged or cut short ({cause}). Copy or save it again."
        ) from error


def _read(path: str | os.PathLike[str], given: Mapping[str, object]) -> Saveable:
    size = os.path.getsize(path)
    # A model has hundreds of small members, and each takes several system calls to read.
    source = io.BytesIO(Path(path).read_bytes()) if size < _MOST_BYTES_READ_AT_ONCE else path
    with zipfile.ZipFile(source) as archive, allowance(size):
        manifest = _read_manifest(archive)
        returned = Returned(manifest.get("absent", {}), given)
        decoder = Decoder(archive, manifest["version"], returned)
        content = decoder.decode(manifest["content"])
        decoder.require_self_contained()
        saved = build(migrate(content, manifest["version"]))
        if not isinstance(saved, Saveable):
            raise TypeError("it holds no object")
        if given:
            returned.require_same_answers(saved)
    return saved


def _checksum(content: object) -> int:
    """The archive's own checksums catch damage, but not an edit that was zipped up again."""
    return zlib.crc32(json.dumps(content).encode())


def _shrinks(data: bytes | memoryview) -> bool:
    """Scores are noise that deflates slowly and to no gain; trees and text shrink severalfold."""
    sample = data[: 2**14]
    return len(zlib.compress(sample, 1)) < 0.8 * len(sample)


def _read_manifest(archive: zipfile.ZipFile) -> State:
    if _MANIFEST not in archive.namelist():
        raise FormatError("is a ZIP archive, but not a coverset file: it has no manifest.")
    if (
        archive.getinfo(_MANIFEST).file_size > _MOST_MANIFEST_BYTES
        or sum(member.file_size for member in archive.infolist())
        > MOST_BYTES + _MOST_MANIFEST_BYTES
    ):
        raise FormatError("declares more data than the format's limit of 8 GiB.")
    manifest = read_json(read_member(archive, _MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise FormatError("is not a coverset file: its manifest names another format.")
    if manifest["version"] not in range(1, VERSION + 1):
        raise FormatError(
            f"has format version {manifest['version']}, and this coverset reads up to {VERSION}. "
            "Upgrade coverset."
        )
    if manifest["checksum"] != _checksum(manifest["content"]):
        raise FormatError("was edited after it was saved, so its promise is void. Save it again.")
    return manifest
