"""What the array API lacks, so that kernels are written once for NumPy, PyTorch and CuPy."""

import math
import os
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""An array of any library that follows the array API."""
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Bools: TypeAlias = NDArray[np.bool_]
Result = TypeVar("Result")

_CPU_BLOCK = 2**19  # cells; a block and its temporaries stay in the cache
_LEAST_BLOCK, _MOST_BLOCK_ROWS = 2**16, 2**14
_GPU_BLOCK = 2**26  # cells; few kernel launches, yet bounded memory
_MOST_THREADS = 8
_FEW_COLUMNS = 12
_NUMPY = (np.ndarray, np.generic)
Cell = TypeVar("Cell", bound=np.generic)


def is_tensor(values: object) -> bool:
    """Whether `values` is an array of a library other than NumPy."""
    if isinstance(values, _NUMPY):
        return False
    return hasattr(values, "__dlpack__") and hasattr(values, "device")


def namespace(array: Array) -> Any:
    """The array API of the library that `array` belongs to."""
    if type(array) is np.ndarray or not is_tensor(array):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def to_numpy(array: Array) -> NDArray[Any]:
    """`array` in main memory."""
    if type(array) is np.ndarray or not is_tensor(array):
        return np.asarray(array)
    if hasattr(array, "detach"):  # PyTorch
        array = array.detach().cpu()
        is_narrow_float = array.is_floating_point() and array.element_size() < 4
        return np.asarray(array.float() if is_narrow_float else array)  # NumPy has no bfloat16
    return np.asarray(array.get()) if hasattr(array, "get") else np.from_dlpack(array)


def like(values: Array, model: Array) -> Array:
    """`values` in the library, and on the device, of `model`. Python numbers go anywhere."""
    kind = type(values)
    if kind is float or kind is int or (kind is np.ndarray and type(model) is kind):
        return values
    if not is_tensor(model):
        return to_numpy(values)
    if kind is not type(model):
        values = np.require(to_numpy(values), requirements=["C", "W"])
    return namespace(model).asarray(values, device=model.device)


def as_float64(array: Array) -> Array:
    """`array` in double precision, not copied if it already is."""
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)


def clamp(array: Array, low: float, high: float) -> Array:
    """`array` held within [low, high]. The portable `clip` is slow, so prefer a library's own."""
    if hasattr(array, "clip"):
        return array.clip(low, high)
    return namespace(array).clip(array, low, high)


def count_below(
    ordered: NDArray[Cell], values: NDArray[Cell], side: Literal["left", "right"] = "left"
) -> Ints:
    """`np.searchsorted(ordered, values, side)` for values free of NaN, and faster for many.

    A block of values bisects in lockstep, which leaves no branch to mispredict.
    """
    if values.size < 2048 or not len(ordered):
        return np.searchsorted(ordered, values, side)
    flat, is_before = values.ravel(), np.less if side == "left" else np.less_equal

    def bisected(rows: slice) -> Ints:
        block, span = flat[rows], len(ordered)
        found = np.zeros(len(block), np.intp)
        while half := span // 2:  # no place is out of range, and "wrap" is the quickest mode
            found += is_before(ordered[half:].take(found, mode="wrap"), block) * half
            span -= half
        found += is_before(ordered.take(found), block)
        return found

    return np.reshape(by_blocks(flat[:, None], bisected), values.shape)


def are_among(values: NDArray[Cell], ordered: NDArray[Cell]) -> Bools:
    """`np.isin`, where the second ascends. On millions it is many times faster."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    return np.asarray(ordered.take(count_below(ordered, values), mode="clip") == values)


def all_true(flags: Array) -> bool:
    """`all`, without the microsecond that NumPy takes to set up a reduction."""
    if type(flags) is np.ndarray and flags.size < 2**16:
        return 0 not in flags.tobytes()
    return bool(namespace(flags).all(flags))


def has_nan(values: Floats) -> bool:
    """Whether any value is NaN, with no mask. `argmax` stops at one, and sets up no reduction."""
    return values.size > 0 and math.isnan(values.item(values.argmax()))


def first_true(flags: Array) -> int:
    """The first row of `flags` that holds a true value."""
    return int(np.argwhere(to_numpy(flags))[0, 0])


def pick(matrix: Array, columns: Array) -> Array:
    """One given cell of each row, as a column."""
    if isinstance(matrix, np.ndarray):  # take_along_axis costs several times more to set up
        return matrix[np.arange(len(matrix))[:, None], columns]
    return namespace(matrix).take_along_axis(matrix, columns, axis=1)


def row_sums(matrix: Array) -> Array:
    """The sums along the last axis, which is kept."""
    if isinstance(matrix, np.ndarray):  # `sum` is several times slower on short rows
        return np.einsum("...j->...", matrix)[..., None]
    return namespace(matrix).sum(matrix, axis=-1, keepdims=True)


def is_narrow(matrix: Array) -> bool:
    """Whether `matrix` is NumPy's, with rows so short that a loop over its columns is quickest."""
    return isinstance(matrix, np.ndarray) and matrix.shape[1] <= _FEW_COLUMNS


def by_columns(matrix: Array) -> Array:
    """`matrix`, laid out so that work along short rows becomes work on long columns."""
    return np.asfortranarray(matrix) if is_narrow(matrix) else matrix


def row_counts(flags: Array) -> Array:
    """How many cells of each row are true, as a column of floats."""
    xp = namespace(flags)
    # Narrow integers add many cells an instruction.
    if xp is np:
        narrow = np.min_scalar_type(flags.shape[1])
        return as_float64(flags.view(np.uint8).sum(axis=1, keepdims=True, dtype=narrow))
    if hasattr(flags, "detach"):  # PyTorch
        narrow = xp.int16 if flags.shape[1] < 2**15 else xp.int32
        return as_float64(flags.sum(1, keepdim=True, dtype=narrow))
    return as_float64(xp.count_nonzero(flags, axis=1, keepdims=True))


def sums_before(matrix: Array) -> Array:
    """For each cell of short rows, the sum of the cells to its left; then the row's total."""
    xp, width = namespace(matrix), matrix.shape[1]
    if xp is np:
        return np.cumulative_sum(matrix, axis=1, include_initial=True)
    # A GPU multiplies by a triangle of ones far faster than it scans.
    return matrix @ xp.triu(
        xp.ones((width, width + 1), dtype=matrix.dtype, device=matrix.device), k=1
    )


def masked(matrix: Array, keep: Array) -> Array:
    """`matrix` with zeros where `keep` is false."""
    return matrix * keep if hasattr(matrix, "sum") else namespace(matrix).where(keep, matrix, 0.0)


def unsort(values: Array, order: Array) -> Array:
    """Put each row of `values` back as it was before `order` arranged it."""
    xp = namespace(values)
    if xp is np:
        restored = np.empty(values.shape, values.dtype)
        np.put_along_axis(restored, order, values, axis=1)
        return restored
    return xp.take_along_axis(values, xp.argsort(order, axis=1, stable=False), axis=1)


def blocks(rows: int, most: int) -> list[slice]:
    """So many rows, in blocks of at most `most`. No rows make one empty block."""
    return [slice(start, min(start + most, rows)) for start in range(0, max(rows, 1), most)]


def by_blocks(matrix: Array, work: Callable[[slice], Array]) -> Array:
    """Run `work` on blocks of the rows of `matrix`, and join its answers.

    Temporaries then stay small, and large NumPy jobs use several cores, as NumPy frees the GIL.
    """
    rows, columns = matrix.shape
    on_cpu = "cpu" in str(matrix.device).lower()
    step = max(1, _GPU_BLOCK // max(columns, 1))
    if on_cpu:  # a small share of the matrix, so that all temporaries together are smaller than it
        cells = min(_CPU_BLOCK, max(rows * columns // 32, _LEAST_BLOCK))
        step = max(1, min(cells // max(columns, 1), _MOST_BLOCK_ROWS))
    start, *rest = blocks(rows, step)
    first = work(start)
    if not rest:
        return first
    xp = namespace(first)
    joined = xp.empty((rows, *first.shape[1:]), dtype=first.dtype, device=first.device)
    joined[start, ...] = first

    def fill(share: list[slice]) -> None:
        for block in share:
            joined[block, ...] = work(block)

    threads = max(1, min(cores(), (len(rest) + 1) // 4)) if xp is np else 1
    in_threads(fill, [rest[share] for share in blocks(len(rest), -(-len(rest) // threads))])
    return joined


def cores() -> int:
    """How many threads a kernel may use. `OMP_NUM_THREADS` caps it, as it does NumPy's own."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(limit) if limit.isdigit() else _MOST_THREADS, os.cpu_count() or 1) or 1


def in_threads(work: Callable[[Any], Result], jobs: list[Any]) -> list[Result]:
    """Run each job in a thread of its own. No pool outlives the call, so forking stays safe."""
    if len(jobs) == 1:
        return [work(jobs[0])]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(len(jobs) - 1) as pool:
        others = [pool.submit(work, job) for job in jobs[1:]]
        return [work(jobs[0]), *(other.result() for other in others)]


def distinct(values: NDArray[Cell]) -> NDArray[Cell]:
    """`np.unique`, by sorting. On its own it hashes, which is many times slower for many values."""
    ordered = np.sort(values, axis=None)
    return np.asarray(ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]])
