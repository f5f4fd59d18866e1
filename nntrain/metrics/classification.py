"""Metrics that compare probabilities with classes."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from nntrain.graph import Array
from nntrain.metrics.accumulator import Accumulator, Collector, UndefinedError
from nntrain.metrics.probabilities import class_of, is_positive

_MOST_WAITING = 8192


def _fraction(hits: float, rows: float) -> float:
    if not rows:
        raise UndefinedError("every label is padding")
    return hits / rows


def _is_one_class(labels: Array) -> Array:
    """Tell for each row whether it chooses one unit, and is not a yes or no for every unit."""
    return (abs(labels.sum(1) - 1) < 0.01) & (labels.shape[1] > 1)


def _one_hot(scores: Array) -> Array:
    return scores.argmax(1)[:, np.newaxis] == np.arange(scores.shape[1])


def _by_class(counts: Array) -> list[dict[str, float | None]]:
    """Compute each class's metrics from its true positives, predicted and actual samples."""
    return [
        {
            "samples": actual,
            "precision": hits / predicted if predicted else None,
            "recall": hits / actual if actual else None,
            "f1": 2 * hits / (actual + predicted) if actual + predicted else None,
        }
        for hits, predicted, actual in counts.astype(int).T.tolist()
    ]


class Accuracy(Accumulator):
    """The share of rows whose class was predicted or, with several labels a row, all of them.

    Only all labels together tell which it is, so it counts both ways, as `ClassCounts` does.
    """

    key = "hits"

    def __init__(self, units: int) -> None:
        self._counts = np.zeros(4)
        self._waiting: list[tuple[Array, Array]] = []

    @property
    def sums(self) -> Array:
        """The counts that `accuracy` names. A checkpoint may hold only the first two."""
        self._count_waiting()
        return self._counts

    @sums.setter
    def sums(self, counts: Array) -> None:
        self._counts, self._waiting = np.pad(counts, (0, 4 - len(counts))), []

    def add_rows(self, outputs: Array, labels: Array) -> None:
        """Small batches are counted together, as each count costs a tenth of a small step."""
        self._waiting.append((outputs.copy(), labels.copy()))
        if len(self._waiting) * labels.size >= _MOST_WAITING:
            self._count_waiting()

    def _count_waiting(self) -> None:
        if not self._waiting:
            return
        outputs, labels = map(np.concatenate, zip(*self._waiting))
        self._waiting.clear()
        right_class = np.count_nonzero(class_of(outputs) == class_of(labels))
        wrong_unit = np.count_nonzero((is_positive(outputs) != is_positive(labels)).any(1))
        rows, one_class = len(labels), np.count_nonzero(_is_one_class(labels))
        self._counts += np.array([right_class, rows, rows - wrong_unit, rows - one_class])

    def accuracy(self) -> float:
        right_class, rows, every_unit_right, not_one_class = self.sums
        return _fraction(every_unit_right if not_one_class else right_class, rows)


class TopK(Accumulator):
    """`sums` holds the number of rows whose class was ranked first, second, and so on."""

    key = "places"

    def __init__(self, units: int) -> None:
        self.sums = np.zeros(units)

    def add_rows(self, outputs: Array, labels: Array) -> None:
        true = labels.argmax(1, keepdims=True)
        score = np.take_along_axis(outputs, true, 1)
        # Of equal scores the later class comes first, as in scikit-learn.
        behind = (outputs < score) | ((outputs == score) & (np.arange(len(self.sums)) < true))
        self.sums += np.bincount(len(self.sums) - 1 - behind.sum(1), minlength=len(self.sums))

    def accuracy(self, k: int) -> float:
        return _fraction(self.sums[:k].sum(), self.sums.sum())


class ClassCounts(Accumulator):
    """Counts the true positives, the predicted and the actual samples of each unit.

    Only all labels together tell whether the classes exclude each other, so it counts both ways.
    Rows 0 to 2 of `sums` go by the threshold, and rows 3 to 5 by the most probable class. Row 6
    counts the labels that are not exactly one class.
    """

    key = "counts"

    def __init__(self, units: int) -> None:
        self.sums = np.zeros((7, units))

    def add_rows(self, outputs: Array, labels: Array) -> None:
        pairs = ((decide(outputs), decide(labels)) for decide in (is_positive, _one_hot))
        masks = [x for predicted, actual in pairs for x in (predicted & actual, predicted, actual)]
        self.sums[:6] += np.count_nonzero(masks, axis=1)
        self.sums[6] += np.count_nonzero(~_is_one_class(labels))

    @property
    def exclusive(self) -> bool:
        """Whether every label so far was one class of several."""
        return not self.sums[6, 0]

    def by_class(self) -> list[dict[str, float | None]]:
        return _by_class(self.sums[3:6] if self.exclusive else self.sums[:3])

    def _macro_average(self, name: str, reason: str) -> float:
        """A class that is neither actual nor predicted, and so has no F1, is left out."""
        values = [row[name] for row in self.by_class() if row["f1"] is not None]
        if all(value is None for value in values):
            raise UndefinedError(reason)
        return np.mean([value or 0 for value in values]).item()

    def precision(self) -> float:
        return self._macro_average("precision", "no sample was predicted to be positive")

    def recall(self) -> float:
        return self._macro_average("recall", "no sample is positive")

    def f1(self) -> float:
        return self._macro_average("f1", "no sample is positive, or was predicted to be")

    def iou(self) -> float:
        """The intersection over the union, which follows from F1 for each class."""
        self.f1()  # Raises if it is undefined.
        scores = (row["f1"] for row in self.by_class())
        return np.mean([f1 / (2 - f1) for f1 in scores if f1 is not None]).item()


class ConfusionMatrix(Accumulator):
    """Counts each pair of an actual and a predicted class. It is sparse, and is never stored."""

    def __init__(self, units: int) -> None:
        self._classes = max(units, 2)
        self.cells: Counter[tuple[int, int]] = Counter()

    def add_rows(self, outputs: Array, labels: Array) -> None:
        cells = class_of(labels) * self._classes + class_of(outputs)
        for cell, count in np.transpose(np.unique(cells, return_counts=True)).tolist():
            self.cells[divmod(cell, self._classes)] += count

    def by_class(self) -> list[dict[str, float | None]]:
        hits, predicted, actual = counts = np.zeros((3, self._classes))
        for (label, prediction), count in self.cells.items():
            hits[label] += count * (label == prediction)
            predicted[prediction] += count
            actual[label] += count
        return _by_class(counts)


class Bin(NamedTuple):
    samples: int
    probability: float
    """The mean of those that were predicted."""
    observed: float
    """How often they came true."""


class Calibration(Accumulator):
    """Compares probabilities with how often they come true, in ten bins. It is never stored.

    Of two classes it follows the second, and of more classes each row's most probable one.
    """

    _INNER_EDGES = np.linspace(0, 1, 11)[1:-1]

    def __init__(self, units: int) -> None:
        self.sums = np.zeros((3, len(self._INNER_EDGES) + 1))

    def add_rows(self, outputs: Array, labels: Array) -> None:
        units = class_of(outputs) if outputs.shape[1] > 2 else -1
        predicted, observed = (x[np.arange(len(x)), units] for x in (outputs, labels))
        bins = np.searchsorted(self._INNER_EDGES, predicted)
        self.sums += [np.bincount(bins, x, self.sums.shape[1]) for x in (None, predicted, observed)]

    def bins(self) -> list[Bin]:
        """Those that are not empty."""
        return [Bin(int(n), total / n, hits / n) for n, total, hits in self.sums.T.tolist() if n]


class RocCurve(Collector):
    """Keeps every output and label, because the exact area under the curve needs their order."""

    key = "scores"

    def __init__(self, units: int) -> None:
        self._blocks = [np.empty((0, 2, units), np.float32)]

    def add_rows(self, outputs: Array, labels: Array) -> None:
        self._blocks.append(np.stack([outputs, labels], axis=1))

    def auc(self) -> float:
        outputs, labels = self.sums.swapaxes(0, 1)
        true = _one_hot(labels) if _is_one_class(labels).all() else is_positive(labels)
        for unit, count in enumerate(true.sum(0)):
            if count in (0, len(true)):
                which = f"of class {unit} (counted from 0)" if true.shape[1] > 1 else "positive"
                raise UndefinedError(f"{'every' if count else 'no'} sample is {which}")
        return np.mean([_area(*unit) for unit in zip(outputs.T, true.T)]).item()


def _area(scores: Array, true: Array) -> float:
    """Return the fraction of pairs whose positive sample scores higher. A tie counts as half."""
    negatives, positives = np.sort(scores[~true]), scores[true]
    below = np.searchsorted(negatives, positives, "left").sum()
    not_above = np.searchsorted(negatives, positives, "right").sum()
    return (below + not_above) / (2 * len(negatives) * len(positives))
