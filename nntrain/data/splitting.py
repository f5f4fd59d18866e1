"""Holding samples out for validation: a share of them, or one fold of a cross-validation."""

import re
from typing import NamedTuple, Self

import numpy as np

from nntrain.data.ports import Array
from nntrain.errors import DataError


class Fold(NamedTuple):
    """One of several folds, typed as `2/5`."""

    number: int
    total: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d{1,9})\s*/\s*(\d{1,9})", text)
        if not (match and 1 <= int(match[1]) <= int(match[2]) > 1):
            raise ValueError("must be one of two or more folds, such as 2/5")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


class Split(NamedTuple):
    """What is held out: the `fold` if there is one, and otherwise the `share`."""

    share: float
    fold: Fold | None = None
    by: str | None = None
    seed: int = 0

    def stratified(self, strata: Array) -> Array:
        """A mask of held-out samples: the same share of each class, but never a whole class."""
        random, sizes = np.random.default_rng(self.seed), np.bincount(strata)
        if self.fold:
            order = _shuffled_by_class(strata, random)
            order = order[sizes[strata[order]] > 1]
            self._check_count(len(order), "samples in classes of two or more")
            return np.isin(np.arange(len(strata)), order[self.fold.number - 1 :: self.fold.total])
        wanted, room = self._held_count(len(strata)), np.maximum(sizes - 1, 0)
        if not room.any():
            raise DataError(
                "validation_split needs a class with two samples or more; remove it, or add data"
            )
        ideal = sizes * (wanted / len(strata))
        quotas = np.minimum(ideal.astype(int), room)
        by_remainder = np.lexsort((random.random(len(sizes)), quotas - ideal))
        quotas[by_remainder[(quotas < room)[by_remainder]][: wanted - quotas.sum()]] += 1
        order, held = _shuffled_by_class(strata, random), np.zeros(len(strata), bool)
        for start, quota in zip(np.cumsum(sizes) - sizes, quotas):
            held[order[start : start + quota]] = True
        return held

    def grouped(self, groups: Array, strata: Array | None) -> Array:
        """A mask of held-out samples that takes a share of the groups, each one whole."""
        _, first, members = np.unique(groups, return_index=True, return_inverse=True)
        self._check_count(len(first), "groups")
        # Where each group has one class, as one gesture's recording has, classes can be balanced.
        if strata is not None and (strata[first][members] == strata).all():
            return self.stratified(strata[first])[members]
        return self.stratified(np.zeros(len(first), int))[members]

    def latest(self, counts: Array) -> tuple[Array, Array]:
        """For series of these lengths, where the held-out samples start and stop.

        Only what comes before them may be trained on, so K folds cut a series into K + 1 parts.
        """
        if not self.fold:
            held = np.minimum(np.maximum(np.rint(counts * self.share), 1), counts - 1)
            return counts - held.astype(int), counts
        size = counts // (self.fold.total + 1)
        if not size.any():
            message = f"{self.fold.total} folds in time need more than {self.fold.total} samples"
            raise DataError(f"{message} in a row; take fewer folds, or add data")
        stop = counts - (self.fold.total - self.fold.number) * size
        return stop - size, stop

    def latest_rows(self, count: int) -> tuple[range, range]:
        """The rows to train on and the held-out ones, of a single series."""
        self._check_count(count, "samples")
        (start,), (stop,) = self.latest(np.array([count]))
        return range(start), range(start, stop)

    def _held_count(self, count: int) -> int:
        self._check_count(count, "samples")
        return min(max(round(count * self.share), 1), count - 1)

    def _check_count(self, count: int, noun: str) -> None:
        if self.fold and count < self.fold.total:
            raise DataError(
                f"{self.fold.total} folds need as many {noun}, and there are {count}; "
                "take fewer folds, or add data"
            )
        if count < 2:
            raise DataError(f"validation_split needs two {noun} or more; remove it, or add data")


def _shuffled_by_class(strata: Array, random: np.random.Generator) -> Array:
    order = random.permutation(len(strata))
    return order[np.argsort(strata[order], kind="stable")]
