"""Sizes and lifetimes in, offsets out."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ALIGNMENT = 64
_THOROUGH = 3000
"""Up to so many blocks, a packing that takes quadratic time is tried too."""


class Block(NamedTuple):
    size: int
    first: int
    last: int
    """Both ends count: an op is still reading its inputs while it writes its output."""


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def live_bytes(blocks: Sequence[Block]) -> list[int]:
    """The bytes in use at each time. No packing can be smaller than the greatest."""
    changes = [0] * (max((block.last for block in blocks), default=0) + 2)
    for size, first, last in blocks:
        changes[first] += size
        changes[last + 1] -= size
    return np.cumsum(changes[:-1]).tolist()


def pack(blocks: Sequence[Block]) -> tuple[list[int], int]:
    """Offsets at which no two blocks that live at once overlap, and the size of the whole."""

    def extent(offsets: list[int]) -> int:
        return max((offset + block.size for offset, block in zip(offsets, blocks)), default=0)

    best, good_enough = _sweep(blocks), 1.01 * max(live_bytes(blocks))
    if len(blocks) <= _THOROUGH:
        for rank in (
            lambda b: (-b.size, b.first - b.last),
            lambda b: (b.first - b.last, -b.size),
            lambda b: (b.size * (b.first - b.last - 1), 0),
        ):
            if extent(best) > good_enough:
                order = sorted(range(len(blocks)), key=lambda index: rank(blocks[index]))
                best = min(best, _lowest_fit(blocks, order), key=extent)
    return best, extent(best)


def _sweep(blocks: Sequence[Block]) -> list[int]:
    """Go through time with a free list, and give each block the smallest gap that takes it."""
    offsets, gaps, now = [0] * len(blocks), _Gaps(), 0
    ending: dict[int, list[int]] = defaultdict(list)
    for index in sorted(range(len(blocks)), key=lambda i: (blocks[i].first, -blocks[i].last)):
        size, first, last = blocks[index]
        for time in range(now, first):
            for done in ending.pop(time, ()):
                gaps.free(offsets[done], blocks[done].size)
        now, offsets[index] = first, gaps.take(size)
        ending[last].append(index)
    return offsets


class _Gaps:
    def __init__(self) -> None:
        self.top = 0
        self.by_size: list[tuple[int, int]] = []
        self.end_of: dict[int, int] = {}
        self.start_of: dict[int, int] = {}

    def take(self, size: int) -> int:
        index = bisect.bisect_left(self.by_size, (size, 0))
        if index == len(self.by_size):
            self.top += size
            return self.top - size
        room, start = self.by_size[index]
        self._remove(start)
        self.free(start + size, room - size)
        return start

    def free(self, start: int, size: int) -> None:
        end = start + size
        if not size:
            return
        if start in self.start_of:
            start = self.start_of[start]
            self._remove(start)
        if end in self.end_of:
            end = self._remove(end)
        if end == self.top:
            self.top = start
        else:
            self.end_of[start], self.start_of[end] = end, start
            bisect.insort(self.by_size, (end - start, start))

    def _remove(self, start: int) -> int:
        end = self.end_of.pop(start)
        del self.start_of[end], self.by_size[bisect.bisect_left(self.by_size, (end - start, start))]
        return end


def _lowest_fit(blocks: Sequence[Block], order: list[int]) -> list[int]:
    """Place the blocks in this order, each as low as those before it allow."""
    sizes, firsts, lasts = np.array(blocks).T
    offsets = np.full(len(blocks), -1)
    for index in order:
        rivals = np.flatnonzero(
            (offsets >= 0) & (firsts <= lasts[index]) & (firsts[index] <= lasts)
        )
        rivals = rivals[offsets[rivals].argsort()]
        floors = np.maximum.accumulate(np.append(0, offsets[rivals] + sizes[rivals]))
        fits = np.append(offsets[rivals] - floors[:-1] >= sizes[index], True)
        offsets[index] = floors[fits.argmax()]
    return offsets.tolist()
