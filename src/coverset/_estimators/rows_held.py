"""Whether a model holds rows of data, which its file then gives away."""

from collections.abc import Iterator

from coverset._storage.saveable import Saveable

# Where scikit-learn keeps rows: neighbours, support vectors, and kernel methods.
_ROW_ATTRIBUTES = {"_fit_X", "support_vectors_", "X_fit_", "X_train_", "X_", "component_indices_"}


def holds_rows(model: object) -> bool:
    """Whether any part of `model` says that it does, or is one of scikit-learn's known to."""
    return any(
        getattr(part, "_holds_rows", False) or _ROW_ATTRIBUTES & vars(part).keys()
        for part in _parts(model, set())
    )


def _parts(value: object, seen: set[int]) -> Iterator[object]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Saveable) or hasattr(type(value), "__sklearn_clone__"):
        yield value
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _parts(child, seen)
