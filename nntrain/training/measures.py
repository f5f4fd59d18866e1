"""The metrics' formulas. Each measure adds up what its metrics need, a batch at a time.

Outputs and labels come as tables: a row for each sample, or for each step of a sequence.
"""

from collections.abc import Sequence

import numpy as np

from nntrain.graph import Array


class UndefinedError(ArithmeticError):
    """The metric has no value for these samples. The message says why."""


class Measure:
    """All its state is `sums`, which a checkpoint can hold."""

    def __init__(self, shape: int | tuple[int, ...]) -> None:
        self.sums: Array = np.zeros(shape)

    def add(self, outputs: Array, labels: Array) -> None:
        raise NotImplementedError

    def merged(self, shares: Sequence[Array]) -> Array:
        """The sums of all the samples, from those of several parts."""
        return np.sum(shares, axis=0)


def classes(scores: Array) -> Array:
    return scores >= 0.5 if scores.shape[-1] == 1 else scores.argmax(-1)


def _share(hits: float, rows: float) -> float:
    if not rows:
        raise UndefinedError("every label is padding")
    return hits / rows


def _one_class_each(labels: Array) -> Array:
    """By row, whether it is a choice between the units, and not a yes or no for each."""
    return (abs(labels.sum(1) - 1) < 0.01) & (labels.shape[1] > 1)


def _chosen(scores: Array) -> Array:
    return scores.argmax(1)[:, np.newaxis] == np.arange(scores.shape[1])


class Hits(Measure):
    """Sums: the rows whose class got the best score, and all rows."""

    def __init__(self, units: int) -> None:
        super().__init__(2)

    def add(self, outputs: Array, labels: Array) -> None:
        self.sums[0] += np.count_nonzero(classes(outputs) == classes(labels))
        self.sums[1] += len(outputs)

    def accuracy(self) -> float:
        return _share(self.sums[0], self.sums[1])


class Places(Measure):
    """Sums: the rows whose class came first, second, and so on."""

    def __init__(self, units: int) -> None:
        super().__init__(units)

    def add(self, outputs: Array, labels: Array) -> None:
        true = labels.argmax(1, keepdims=True)
        score = np.take_along_axis(outputs, true, 1)
        # Of equal scores the later class comes first, as in scikit-learn.
        behind = (outputs < score) | ((outputs == score) & (np.arange(len(self.sums)) < true))
        self.sums += np.bincount(len(self.sums) - 1 - behind.sum(1), minlength=len(self.sums))

    def top(self, k: int) -> float:
        return _share(self.sums[:k].sum(), self.sums.sum())


class Counts(Measure):
    """Sums, by unit: rows where it is both true and predicted, is predicted, and is true.

    Only all labels together tell whether the units exclude each other, so it counts both ways:
    first by the threshold, then by the best score. The last row counts labels that are no choice.
    """

    def __init__(self, units: int) -> None:
        super().__init__((7, units))

    def add(self, outputs: Array, labels: Array) -> None:
        readings = (outputs >= 0.5, labels >= 0.5), (_chosen(outputs), _chosen(labels))
        masks = [mask for said, true in readings for mask in (said & true, said, true)]
        self.sums[:6] += np.count_nonzero(masks, axis=1)
        self.sums[6] += np.count_nonzero(~_one_class_each(labels))

    def _counts(self) -> Array:
        counts = self.sums[:3] if self.sums[6, 0] else self.sums[3:6]
        return counts[:, counts.any(0)]  # A class that never came up has no say in the mean.

    @staticmethod
    def _mean(hits: Array, totals: Array, reason: str) -> float:
        if not totals.any():
            raise UndefinedError(reason)
        return (hits / np.maximum(totals, 1)).mean()

    def precision(self) -> float:
        both, said, _ = self._counts()
        return self._mean(both, said, "no sample was predicted to be positive")

    def recall(self) -> float:
        both, _, true = self._counts()
        return self._mean(both, true, "no sample is positive")

    def f1(self) -> float:
        both, said, true = self._counts()
        return self._mean(2 * both, said + true, "no sample is positive, or was predicted to be")


class Scores(Measure):
    """It keeps every output and label, as an exact area needs their order."""

    def __init__(self, units: int) -> None:
        self._blocks = [np.empty((0, 2, units), np.float32)]

    @property
    def sums(self) -> Array:
        self._blocks = [np.concatenate(self._blocks)]
        return self._blocks[0]

    @sums.setter
    def sums(self, table: Array) -> None:
        self._blocks = [table]

    def add(self, outputs: Array, labels: Array) -> None:
        self._blocks.append(np.stack([outputs, labels], axis=1))

    def merged(self, shares: Sequence[Array]) -> Array:
        return np.concatenate(shares)

    def auc(self) -> float:
        outputs, labels = self.sums.swapaxes(0, 1)
        true = _chosen(labels) if _one_class_each(labels).all() else labels >= 0.5
        for unit, count in enumerate(true.sum(0)):
            if count in (0, len(true)):
                which = f"of class {unit} (counted from 0)" if true.shape[1] > 1 else "positive"
                raise UndefinedError(f"{'every' if count else 'no'} sample is {which}")
        return np.mean([_area(*unit) for unit in zip(outputs.T, true.T)]).item()


def _area(scores: Array, true: Array) -> float:
    """The share of pairs in which the positive sample outscores the negative one; a tie is half."""
    negatives, positives = np.sort(scores[~true]), scores[true]
    below = np.searchsorted(negatives, positives, "left").sum()
    not_above = np.searchsorted(negatives, positives, "right").sum()
    return (below + not_above) / (2 * len(negatives) * len(positives))


class Errors(Measure):
    """Sums, by unit: rows, |error|, error², the first label, and label less that, and its square.

    Labels are measured from the first, so that a large mean does not drown their variance.
    """

    def __init__(self, units: int) -> None:
        super().__init__((6, units))

    def add(self, outputs: Array, labels: Array) -> None:
        rows, absolute, squared, first, shifted, shifted_squared = self.sums
        if not rows[0]:
            first[:] = labels[0]
        errors, distances = outputs.astype(np.float64) - labels, labels - first
        rows += len(labels)
        absolute += abs(errors).sum(0)
        squared += (errors**2).sum(0)
        shifted += distances.sum(0)
        shifted_squared += (distances**2).sum(0)

    def merged(self, shares: Sequence[Array]) -> Array:
        total = np.zeros_like(self.sums)
        total[3] = first = next((share[3] for share in shares if share[0, 0]), total[3])
        for rows, absolute, squared, own, shifted, shifted_squared in shares:
            total[:3] += rows, absolute, squared
            total[4] += shifted + rows * (own - first)
            total[5] += shifted_squared + (own - first) * (2 * shifted + rows * (own - first))
        return total

    def mae(self) -> float:
        return self.sums[1].sum() / self.sums[0].sum()

    def rmse(self) -> float:
        return np.sqrt(self.sums[2] / self.sums[0]).mean()

    def r2(self) -> float:
        rows, _, squared, _, shifted, shifted_squared = self.sums
        spread = shifted_squared - shifted**2 / rows
        if not (spread > 0).all():
            which = f" of unit {np.argmin(spread)} (counted from 0)" * (len(spread) > 1)
            raise UndefinedError(f"the labels{which} are all the same")
        return (1 - squared / spread).mean()
