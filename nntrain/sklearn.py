"""Estimators for scikit-learn. They need the extra `sklearn`."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, Self

import numpy as np

from nntrain.api import estimating
from nntrain.api.arguments import Source, as_list, as_source
from nntrain.api.history import History
from nntrain.api.model import Model, learner_of
from nntrain.api.properties import state_of
from nntrain.data.ports import is_frame
from nntrain.data.tables import cells
from nntrain.data.tables.typed import ArrayReader
from nntrain.errors import require
from nntrain.graph import Array
from nntrain.training.metrics import link_function

require("sklearn", "sklearn", "an estimator")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import check_random_state, multiclass, validation  # noqa: E402

__all__ = ["Classifier", "Regressor"]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    model_: Model
    history_: History

    def __init__(
        self,
        ini: Source | None = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        overrides: Iterable[str] = (),
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.ini, self.overrides, self.random_state = ini, overrides, random_state
        self.epochs, self.batch_size, self.learning_rate = epochs, batch_size, learning_rate

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model. `sample_weight` scales each sample's loss, relative to their mean."""
        if hasattr(self, "model_"):
            del self.model_  # If this fit fails, the old model must not meet the new columns.
        inputs, name = self._columns(X, reset=True), getattr(y, "name", None)
        if y is None:
            raise ValueError(f"{self!r} requires y to be passed, but the target y is None")
        columns, classes = self._labels(y)
        validation.check_consistent_length(inputs.arrays[0], columns[0])
        rows, weights = _weighted_rows(sample_weight, len(columns[0]))
        stem = cells.clean_name(name) if isinstance(name, str) and name.isidentifier() else "label"
        names = [stem] if len(columns) == 1 else [f"{stem}{n}" for n in range(len(columns))]
        labels = {estimating.unused_name(n, inputs.names): c[rows] for n, c in zip(names, columns)}
        task = estimating.Task(inputs.take(rows), labels, classes, weights)
        # An array of numbers holds features that were chosen already, where a frame may hold IDs.
        chosen = not is_frame(X) and inputs.arrays[0].dtype.kind in "iuf"
        source = estimating.draft(task, all_columns=chosen) if self.ini is None else self.ini
        contents = estimating.describe(as_source(source), self._all_overrides(), self.learning_rate)
        self.model_, self.history_ = estimating.train(contents, task)
        return self

    def _labels(self, y: Any) -> tuple[list[Array], Sequence[str]]:
        """Check `y`, and return its columns and the names of its classes, if it has any."""
        raise NotImplementedError

    def _all_overrides(self) -> list[str]:
        seed = self.random_state
        if not (seed is None or isinstance(seed, numbers.Integral)):
            seed = check_random_state(seed).randint(2**31 - 1)
        keys = {"epochs": self.epochs, "batch_size": self.batch_size, "seed": seed}
        given = self.overrides
        if isinstance(given, Mapping):
            given = [f"{key}={value}" for key, value in given.items()]
        return [*as_list(given), *(f"Model.{k}={x}" for k, x in keys.items() if x is not None)]

    def _columns(self, X: Any, *, reset: bool) -> ArrayReader:
        """Check `X`, and give its columns the names that they had in `fit`."""
        if is_frame(X):
            validation.validate_data(self, X, reset=reset, skip_check_array=True)
            if 0 in X.shape:
                raise ValueError(f"X has the shape {X.shape}; give it a row and a column at least")
            given = ArrayReader.of_frame(X, index=False)
            arrays, categorical = given.arrays, list(map(given.names.index, given.categorical))
        else:
            x = validation.validate_data(
                self, X, reset=reset, dtype=None, ensure_all_finite="allow-nan"
            )
            arrays, categorical = list((x.astype(np.uint8) if x.dtype == bool else x).T), []
        names = getattr(self, "feature_names_in_", [f"x{n}" for n in range(len(arrays))])
        return ArrayReader(list(names), arrays, categorical)

    def _outputs(self, X: Any) -> Array:
        """Probabilities or regression targets, of shape (samples, units)."""
        validation.check_is_fitted(self)
        table, learner = self._columns(X, reset=False), learner_of(self.model_)
        is_table = learner.preprocessing.decoder is not None
        inputs = learner.inputs(table if is_table else np.column_stack(table.arrays))
        # In float32 a row's last bits depend on its batch, more than scikit-learn allows.
        with state_of(self.model_).using():
            engine = learner.engine.in_float64()
        with closing(engine.backend):
            y = learner.preprocessing.outputs(engine.predict(inputs))[0]
        link = link_function(learner.network, learner.network.signature.labels[0])
        return link(y).reshape(len(y), -1)


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A neural network that predicts classes, from arrays or from frames with mixed columns.

    `ini` is an INI file or its bytes. Without it, `fit` drafts a model as `nntrain new` does.
    `overrides` are `SECTION.KEY=VALUE` strings, as for `--set`. The other parameters replace the
    file's keys unless they are None; `random_state` is its `seed`.

    `fit` sets `model_`, which is a `nntrain.Model`, `history_` and `classes_`.
    """

    def _labels(self, y: Any) -> tuple[list[Array], Sequence[str]]:
        y = validation.column_or_1d(y, warn=True)
        validation.assert_all_finite(y, input_name="y")
        multiclass.check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has one class or none; add samples of another class")
        names = _class_names(self.classes_)
        return [np.array(names)[codes]], names

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, in the order of `classes_`."""
        y = self._outputs(X)
        return np.hstack([1 - y, y]) if y.shape[1] == 1 else y / y.sum(1, keepdims=True)

    def predict(self, X: Any) -> Array:
        """The most probable class of each sample."""
        codes = self.predict_proba(X).argmax(1)
        return self.classes_[codes]


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A neural network that predicts one value or several. It takes what `Classifier` takes."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _labels(self, y: Any) -> tuple[list[Array], Sequence[str]]:
        y = validation.check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        return list(y.reshape(len(y), -1).T), ()

    def predict(self, X: Any) -> Array:
        """The values in the units of `y`, with a column for each if there are several."""
        y = self._outputs(X)
        return y[:, 0] if y.shape[1] == 1 else y


def _class_names(classes: Array) -> list[str]:
    """The classes' own names, unless a table would merge some, or take one for a missing cell."""
    names = [str(each) for each in classes]
    keys = set(map(cells.name_key, names)) - cells.missing_markers((), "number")
    is_safe = len(keys) == len(names) and names == list(map(cells.clean_name, names))
    return names if is_safe else [f"class {n}" for n in range(len(names))]


def _weighted_rows(given: Any, count: int) -> tuple[Array | slice, Array | None]:
    """The rows that weigh anything, and their weights with a mean of 1, unless all are equal."""
    if given is None:
        return slice(None), None
    given = np.full(count, given) if isinstance(given, numbers.Real) else given
    weights = validation.check_array(
        given, dtype=np.float64, ensure_2d=False, input_name="sample_weight"
    )
    if weights.shape != (count,):
        raise ValueError(f"sample_weight needs the shape {(count,)}, got {weights.shape}")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight cannot be negative, and must have a weight above zero")
    kept = weights[rows := np.flatnonzero(weights)]
    return rows, kept / kept.mean() if np.ptp(kept) else None
