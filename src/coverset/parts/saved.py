"""The saved format: a ZIP archive of one JSON manifest and raw arrays. See docs/file-format.md."""

import dataclasses
import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable
from fractions import Fraction
from typing import Any, ClassVar, Self

import numpy as np

from coverset.base.errors import FormatError
from coverset.base.files import atomic_path
from coverset.parts import foreign

FORMAT, VERSION = "coverset", 1
MOST_BYTES = 8 * 2**30
_MOST_MANIFEST_BYTES = 2**29
_MANIFEST = "manifest.json"


class Saveable:
    """An object that the saved format holds, field by field. Loading builds no other class."""

    types: ClassVar[dict[str, type["Saveable"]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        Saveable.types[cls.saved_name()] = cls

    @classmethod
    def saved_name(cls) -> str:
        """The type's name in a file. Ours omit the module, so that code can move."""
        is_ours = cls.__module__.startswith("coverset.")
        return cls.__name__ if is_ours else f"{cls.__module__}.{cls.__qualname__}"

    def state(self) -> dict[str, Any]:
        """What is saved: the fields of a dataclass, or else every attribute."""
        if dataclasses.is_dataclass(self):
            return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.init}
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The inverse of `state`."""
        if dataclasses.is_dataclass(cls):
            return cls(**state)
        restored = cls.__new__(cls)
        vars(restored).update(state)
        return restored

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this object to `path`, whole or not at all. `coverset.load` reads it back."""
        members: dict[str, Any] = {}
        content = _encode(self, members, {})
        head = {"format": FORMAT, "version": VERSION, "checksum": _checksum(content)}
        manifest = json.dumps(head | {"content": content}).encode()
        if len(manifest) > _MOST_MANIFEST_BYTES or sum(map(len, members.values())) > MOST_BYTES:
            raise FormatError(f"Cannot save {path}: it is past the format's limit of 8 GiB.")
        with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            for name, data in {_MANIFEST: manifest, **members}.items():
                # A bare ZipInfo has a fixed date, so equal objects give equal files.
                packing = zipfile.ZIP_DEFLATED if _shrinks(data) else zipfile.ZIP_STORED
                archive.writestr(zipfile.ZipInfo(name), data, packing, compresslevel=1)


def _checksum(content: Any) -> int:
    """The archive's own checksums catch damage, but not an edit that was zipped up again."""
    return zlib.crc32(json.dumps(content).encode())


def _shrinks(data: Any) -> bool:
    """Scores are noise that deflates slowly and to no gain; trees and text shrink severalfold."""
    sample = data[: 2**14]
    return len(zlib.compress(sample, 1)) < 0.8 * len(sample)


def _encode(value: Any, members: dict[str, Any], models: dict[int, Any]) -> Any:
    def encode(child: Any) -> Any:
        return _encode(child, members, models)

    def store(suffix: str, data: Any) -> str:
        name = f"{len(members)}.{suffix}"
        members[name] = data
        return name

    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {"$float": str(value)}
    if type(value) is Fraction:
        return {"$fraction": [value.numerator, value.denominator]}
    if type(value) is list:
        return [encode(item) for item in value]
    if type(value) is tuple:
        return {"$tuple": encode(list(value))}
    if type(value) is dict:
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: encode(item) for key, item in value.items()}
        return {"$pairs": encode([list(pair) for pair in value.items()])}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        cells = encode(value.ravel().tolist())
        return {"$labels": cells, "text": value.dtype.kind == "U", "shape": list(value.shape)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufMm":
        raw = value.astype(value.dtype.newbyteorder("<"), order="C", copy=False)
        name = store("bin", raw.reshape(-1).view(np.uint8).data)
        return {"$array": name, "dtype": raw.dtype.str, "shape": list(raw.shape)}
    if isinstance(value, Saveable):
        return {"$type": value.saved_name(), **encode(value.state())}
    if id(value) not in models:  # an estimator holds a trained model twice
        models[id(value)] = value, store("skops", foreign.dumps(value))
    return {"$model": models[id(value)][1]}


def read(path: str | os.PathLike[str], find_type: Callable[[str], type[Saveable]]) -> Saveable:
    """The object saved at `path`. `find_type` gives the class for each type that it names."""
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise FormatError(f"{path} is not a coverset file. Those are written by `save`.")
        try:
            with zipfile.ZipFile(file) as archive:
                content = _decode(_read_manifest(archive), archive, find_type)
            if not isinstance(content, Saveable):
                raise TypeError("it holds no object")
        except FormatError as error:
            raise FormatError(f"{path} {error}") from None
        except Exception as error:  # damage can surface from zipfile, zlib, json or a constructor
            raise FormatError(
                f"{path} is damaged or cut short ({error}). Copy or save it again."
            ) from error
    return content


def _read_manifest(archive: zipfile.ZipFile) -> Any:
    if _MANIFEST not in archive.namelist():
        raise FormatError("is a ZIP archive, but not a coverset file: it has no manifest.")
    if (
        archive.getinfo(_MANIFEST).file_size > _MOST_MANIFEST_BYTES
        or sum(member.file_size for member in archive.infolist())
        > MOST_BYTES + _MOST_MANIFEST_BYTES
    ):
        raise FormatError("declares more data than the format's limit of 8 GiB.")
    manifest = json.loads(archive.read(_MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise FormatError("is not a coverset file: its manifest names another format.")
    if manifest["version"] > VERSION:
        raise FormatError(
            f"has format version {manifest['version']}, and this coverset reads up to {VERSION}. "
            "Upgrade coverset."
        )
    if manifest["checksum"] != _checksum(manifest["content"]):
        raise FormatError("was edited after it was saved, so its promise is void. Save it again.")
    return manifest["content"]


def _decode(node: Any, archive: zipfile.ZipFile, find_type: Callable[[str], type[Saveable]]) -> Any:
    def decode(child: Any) -> Any:
        return _decode(child, archive, find_type)

    match node:
        case list():
            return [decode(item) for item in node]
        case {"$float": text}:
            return float(text)
        case {"$fraction": [int(top), int(bottom)]}:
            return Fraction(top, bottom)
        case {"$tuple": items}:
            return tuple(decode(items))
        case {"$pairs": pairs}:
            return dict(decode(pairs))
        case {"$labels": cells, "text": text, "shape": shape}:
            labels = np.fromiter(decode(cells), dtype=object).reshape(shape)
            return labels.astype(str) if text else labels
        case {"$array": name, "dtype": code, "shape": shape}:
            dtype = np.dtype(code)
            size = math.prod(map(int, shape)) * dtype.itemsize
            if dtype.kind not in "biufMm" or size != archive.getinfo(name).file_size:
                raise ValueError(f"array {name} is not of the type and size that it declares")
            return np.frombuffer(bytearray(archive.read(name)), dtype).reshape(shape)
        case {"$model": name}:
            return foreign.loads(archive.read(name))
        case {"$type": name, **fields}:
            return find_type(name).from_state(decode(fields))
        case dict():
            return {key: decode(item) for key, item in node.items()}
    return node
