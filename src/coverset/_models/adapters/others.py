"""Models that are trained by other means: statsmodels, pyGAM, PyTorch, Keras, functions."""

import re
import sys
import warnings
from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from coverset._core.arrays import blocks, is_tensor, to_numpy
from coverset._core.frames import as_frame, is_pandas, is_sparse
from coverset._core.types import ArrayLike, Label, LabelArray
from coverset._models.adapters.base import Adapter, Keywords
from coverset._tables.rows import column_names, row_count, take_rows

_BATCH = 1_024  # rows that a module gets at once
_CONSTANT = "const"


class Function(Adapter, of=["builtins.function"]):
    """Anything that is called with a table."""

    is_native = True

    def predict(self, X: ArrayLike, arguments: Keywords) -> object:
        return getattr(self.model, "predict", self.model)(X, **arguments)


class Statsmodels(Adapter, of=["statsmodels.ResultsWrapper", "statsmodels.Results"]):
    """A formula finds its own columns. The column that `add_constant` added may be left out."""

    is_native, matches_names = True, False

    @property
    def _formula(self) -> str | None:
        formula = getattr(self.model.model, "formula", None)
        return None if formula is None else str(formula)

    @property
    def _design(self) -> list[Label] | None:
        return None if self._formula else column_names(self.model.model.data.orig_exog)

    def column_names(self) -> Sequence[Label] | None:
        return self._design and [name for name in self._design if name != _CONSTANT]

    def predict(self, X: ArrayLike, arguments: Keywords) -> object:
        design = self._design or []
        if self._formula is None:
            X = np.asarray(X, dtype=float)
            if _CONSTANT in design and X.shape[1:] == (len(design) - 1,):
                X = np.insert(X, design.index(_CONSTANT), 1.0, axis=1)
        elif not is_pandas(X) and (frame := as_frame(X)) is not None:
            X = frame.to_pandas()
        return self.model.predict(X, **arguments)

    def columns_used(self, names: Sequence[Label]) -> list[int] | None:
        if self._formula is None:
            return None
        terms = self._formula.partition("~")[2]
        words = (rf"(?<!\w){re.escape(str(name))}(?!\w)" for name in names)
        return [place for place, word in enumerate(words) if re.search(word, terms)] or None


class StatsmodelsModel(Adapter, of=["statsmodels.Model"]):
    """It was built around its training rows, and its `fit` takes no others."""

    def keeps_training(self) -> bool:
        return True


class PyGAM(Adapter, of=["pygam.GAM"]):
    """scikit-learn's `clone` would lose its terms."""

    def copy(self) -> object:
        return deepcopy(self.model)

    def keeps_training(self) -> bool:
        return hasattr(self.model, "coef_")


class Torch(Adapter, of=["torch.Module"]):
    """A module is called in evaluation mode, on tensors of its own type and device."""

    is_native = True

    def keeps_training(self) -> bool:
        return any(weights.grad is not None for weights in self.model.parameters())

    def predict(self, X: ArrayLike, arguments: Keywords) -> object:
        if hasattr(self.model, "predict"):
            return super().predict(X, arguments)
        modes, n = {part: part.training for part in self.model.modules()}, row_count(X)
        by_row = [k for k, v in arguments.items() if isinstance(v, np.ndarray) and v.shape == (n,)]

        def batch(block: slice) -> object:
            rows = np.arange(block.start, block.stop)
            own = {name: self._tensor(take_rows(arguments[name], rows)) for name in by_row}
            return as_columns(self.model(self._tensor(take_rows(X, rows)), **{**arguments, **own}))

        try:
            self.model.eval()
            with sys.modules["torch"].no_grad():
                return np.concatenate([batch(block) for block in blocks(n, _BATCH)])
        finally:
            for part, mode in modes.items():
                part.training = mode

    def _tensor(self, table: object) -> object:
        """Whole numbers stay so for a module that has an embedding."""
        torch = sys.modules["torch"]
        if not is_tensor(table):
            table = np.array(table.toarray() if is_sparse(table) else table)
            table = table.astype(float) if table.dtype == object else table
        tensor, weights = torch.as_tensor(table), next(self.model.parameters(), torch.zeros(0))
        embeds = any("Embedding" in type(part).__name__ for part in self.model.modules())
        keeps_type = embeds and not tensor.is_floating_point()
        return tensor.to(weights.device, None if keeps_type else weights.dtype)


class Keras(Adapter, of=["keras.Model", "tf_keras.Model"]):
    is_native = True

    def copy(self) -> object:
        with warnings.catch_warnings():  # an optimizer that has taken no step has no state to copy
            warnings.filterwarnings("ignore", "Skipping variable loading for optimizer")
            return deepcopy(self.model)

    def starts_afresh(self) -> bool:
        """Training moves the last bias off zero, which shows even once the optimizer is new."""
        biases = [weights for weights in self.model.weights if "bias" in weights.name]
        return bool(biases) and not biases[-1].numpy().any()

    def keeps_training(self) -> bool:
        steps = getattr(getattr(self.model, "optimizer", None), "iterations", None)
        return steps is not None and int(steps.numpy()) > 0

    def predict(self, X: ArrayLike, arguments: Keywords) -> object:
        return super().predict(X, {"verbose": 0, **arguments})


def as_columns(output: object) -> LabelArray:
    """A model's output as one array. A tuple of arrays, such as (mean, std), gives its columns."""
    least = 1 if isinstance(output, tuple) else 2  # a list of rows is a table; Keras lists heads
    if isinstance(output, tuple | list) and output and getattr(output[0], "ndim", 0) >= least:
        return np.column_stack(list(map(to_numpy, output)))
    return output if isinstance(output, np.ndarray) else to_numpy(output)
