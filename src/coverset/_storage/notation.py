"""Values as the manifest's JSON and the archive's other members, and back."""

import math
import zipfile
from fractions import Fraction

import numpy as np

from coverset._core.errors import FormatError
from coverset._storage import limits
from coverset._storage.absent import Omissions, Returned
from coverset._storage.fields import require_declared_types
from coverset._storage.limits import charge, require
from coverset._storage.migrations import Record, read_model
from coverset._storage.saveable import Saveable, State, type_tagged
from coverset._storage.shapes import require_fitting_fields

_MISSHAPEN = "an array is not of the type and size that it declares"


class Encoder:
    """Turns objects into JSON, and collects the archive's other members.

    Attributes
    ----------
    is_plain : bool
        Whether loading builds no more than the members hold, so that it is sure to succeed.
    tries_models : bool
        Whether each of the user's models is built again, and left out if that fails.
    """

    def __init__(self, omissions: Omissions, tries_models: bool) -> None:
        self.tries_models = tries_models
        self.members: dict[str, bytes | memoryview] = {}
        self.is_plain = True
        self._omissions = omissions
        self._models: dict[int, tuple[object, object]] = {}

    def _store(self, suffix: str, data: bytes | memoryview) -> str:
        name = f"{len(self.members)}.{suffix}"
        self.members[name] = data
        return name

    def _fields(self, fields: dict[str, object]) -> dict[str, object]:
        return {name: self.encode(value, name) for name, value in fields.items()}

    def encode(self, value: object, field: str = "") -> object:
        """`value`, which lies in a field of that name, as JSON."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {"$float": str(value)}
        if type(value) is Fraction:
            return {"$fraction": [value.numerator, value.denominator]}
        if type(value) is list:
            return [self.encode(item, field) for item in value]
        if type(value) is tuple:
            return {"$tuple": self.encode(list(value), field)}
        if type(value) is dict:
            if all(type(key) is str and not key.startswith("$") for key in value):
                return self._fields(value)
            return {"$pairs": self.encode([list(pair) for pair in value.items()], field)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            self.is_plain &= value.dtype.kind == "O" or value.nbytes < 2**20
            cells = self.encode(value.ravel().tolist(), field)
            return {"$labels": cells, "text": value.dtype.kind == "U", "shape": list(value.shape)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufMm":
            raw = value.astype(value.dtype.newbyteorder("<"), order="C", copy=False)
            name = self._store("bin", raw.reshape(-1).view(np.uint8).data)
            return {"$array": name, "dtype": raw.dtype.str, "shape": list(raw.shape)}
        if isinstance(value, Saveable):
            if value._tag is None:
                raise FormatError(f"Cannot save a {type(value).__name__}: its class has no tag.")
            return {"$type": value._tag, **self._fields(value._state())}
        if id(value) not in self._models:  # an estimator holds a trained model twice
            self._models[id(value)] = value, self._model(value, field)
        return self._models[id(value)][1]

    def _model(self, model: object, field: str) -> object:
        from coverset._storage.libraries import codec

        self.is_plain = False
        try:
            data = codec.dumps(model)
            if self.tries_models:
                with limits.allowance(len(data)):
                    codec.loads(data, codec.Assembly())
        except Exception as error:  # it runs the libraries' code, which has no one type of error
            reason = str(error) if isinstance(error, FormatError) else f"fails a check ({error})."
            return {"$absent": self._omissions.add(model, field, reason)}
        return {"$model": self._store("model", data)}


class Decoder:
    """Turns JSON into values, with a `Record` for each of coverset's objects."""

    def __init__(self, archive: zipfile.ZipFile, version: int, returned: Returned) -> None:
        self._archive, self._version, self._returned = archive, version, returned
        self._models: dict[str, object] = {}
        self._outside: list[str] = []
        self._has_rows = False

    def decode(self, node: object) -> object:
        """The value that `node` stands for."""
        if type(node) is not dict and type(node) is not list:
            return node
        match node:  # the commonest first
            case list():
                return [self.decode(item) for item in node]
            case {"$array": str(name), "dtype": str(code), "shape": list(shape)}:
                dtype = limits.plain_dtype(code)
                size = limits.array_bytes(shape, dtype.itemsize)
                is_sized = size == self._archive.getinfo(name).file_size
                require(dtype.kind in "biufMm" and is_sized, _MISSHAPEN)
                return np.ndarray(shape, dtype, bytearray(limits.read_member(self._archive, name)))
            case {"$type": str(tag)}:
                self._has_rows |= tag == "TrainingTable"
                return Record(tag, {k: self.decode(v) for k, v in node.items() if k != "$type"})
            case {"$float": str(text)}:
                return float(text)
            case {"$fraction": [int(top), int(bottom)]}:
                return Fraction(top, bottom)
            case {"$tuple": list(items)}:
                return tuple(map(self.decode, items))
            case {"$pairs": list(pairs)}:
                return {self.decode(key): self.decode(item) for key, item in pairs}
            case {"$labels": list(cells), "text": text, "shape": list(shape)}:
                require(limits.array_bytes(shape, 1) == len(cells), _MISSHAPEN)
                labels = np.fromiter(map(self.decode, cells), dtype=object).reshape(shape)
                if text:  # every cell becomes as wide as the widest
                    charge(4 * len(cells) * max(map(str.__len__, cells), default=0))
                return labels.astype(str) if text else labels
            case {"$model": str(name)}:
                return self._models[name] if name in self._models else self._model(name)
            case {"$absent": [str(argument), int(place)]}:
                return self._returned.parts[argument][place]
            case dict():
                if any(key.startswith("$") for key in node):
                    raise ValueError(f"the entry {min(node)} is malformed")
                return {key: self.decode(item) for key, item in node.items()}
        return node

    def _model(self, name: str) -> object:
        from coverset._storage.libraries.codec import Assembly

        assembly, data = Assembly(), limits.read_member(self._archive, name)
        model = read_model(data, self._version, assembly)
        self._outside += assembly.outside
        if hasattr(model, "predict") or hasattr(model, "fit"):  # data is charged for at each place
            self._models[name] = model
        return model

    def require_self_contained(self) -> None:
        """Full conformal trains its model again, with the file's own settings and rows."""
        if self._has_rows and self._outside:
            raise FormatError(
                f"would train a model whose setting `{self._outside[0]}` reaches for another file "
                "or a host. Leave that setting out of a full conformal model."
            )


def build(value: object) -> object:
    """`value`, with each `Record` in it replaced by its object."""
    if type(value) is Record:
        kind, state = type_tagged(value.tag), _built(value.fields)
        require_declared_types(kind, state)
        require_fitting_fields(kind, state)
        return kind._from_state(limits.with_few_threads(state))
    if type(value) is list or type(value) is tuple:
        charge(8 + len(value))  # a migration can put one value in many places
        return type(value)(map(build, value))
    return _built(value) if type(value) is dict else value


def _built(fields: State) -> State:
    charge(8 + len(fields))
    return {name: build(item) for name, item in fields.items()}
