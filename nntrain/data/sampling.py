"""The order of the samples in each epoch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nntrain.data.ports import Array

_MAX_PERMUTATION = 1 << 16
"""Up to this many samples, an epoch's order is an array. Beyond, it is computed in chunks."""
_CHUNK = 1 << 12


def splitmix64(values: Array) -> Array:
    """A bijection of uint64 that scatters its bits: the finalizer of SplitMix64."""
    values = (values ^ (values >> 30)) * 0xBF58476D1CE4E5B9
    values = (values ^ (values >> 27)) * 0x94D049BB133111EB
    return values ^ (values >> 31)


def positions(
    count: int, batch_size: int, skip: int, key: tuple[int, int] | None
) -> Iterator[Array]:
    """Yield 0 to `count - 1` in batches, shuffled by `key` if there is one, in bounded memory."""
    piece = max(1, _CHUNK // batch_size) * batch_size
    listed = (
        np.random.default_rng(key).permutation(count) if key and count <= _MAX_PERMUTATION else None
    )
    for start in range(skip * batch_size, count, piece):
        order = np.arange(start, min(start + piece, count))
        if key:
            order = _permute(order, count, key) if listed is None else listed[order]
        for first in range(0, len(order), batch_size):
            yield order[first : first + batch_size]


def _permute(numbers: Array, count: int, key: tuple[int, int]) -> Array:
    """A Feistel network permutes 4^k numbers; results past `count` go through it again."""
    half = ((count - 1).bit_length() + 1) // 2
    mask, keys = (1 << half) - 1, np.random.SeedSequence(key).generate_state(6, np.uint64)
    result, pending = numbers.astype(np.uint64), np.arange(len(numbers))
    while len(pending):
        left, right = result[pending] >> half, result[pending] & mask
        for round_key in keys:
            left, right = right, left ^ (splitmix64(right + round_key) & mask)
        result[pending] = (left << half) | right
        pending = pending[result[pending] >= count]
    return result.astype(np.int64)


class ClassSampler(NamedTuple):
    """Shuffles samples in runs of one class, so that a batch has pairs to compare."""

    classes: Array
    run: int

    def arranged(self, rows: Array, key: tuple[int, int]) -> Array:
        random = np.random.default_rng(key)
        rows = random.permutation(rows)
        rows = rows[np.argsort(self.classes[rows], kind="stable")]
        ranks = np.arange(len(rows)) - np.searchsorted(self.classes[rows], self.classes[rows])
        runs = np.cumsum(ranks % self.run == 0) - 1
        return rows[np.argsort(random.permutation(runs[-1] + 1)[runs], kind="stable")]
