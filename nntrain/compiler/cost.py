"""A rough model of time, good enough to rank ways of running the same ops."""

from typing import NamedTuple

import numpy as np

from nntrain.compiler.target import Target
from nntrain.graph import Array, Node

# In seconds, for a core of the 2020s.
FLOP = 1 / 100e9
CACHED_BYTE = 1 / 50e9
FAR_BYTE = 1 / 12e9
CALL = 1.5e-6
CONTENDED_CALL = 4e-6
"""With several lanes, each call hands over the GIL."""
BARRIER = 100e-6


class Work(NamedTuple):
    """What a node does, in the terms that decide its time."""

    flops: int
    sample_bytes: int
    shared_bytes: int
    """Read again by every tile."""
    summed_bytes: int
    """Written by every tile, and added up."""
    calls: int
    rounds: int

    @staticmethod
    def of(node: Node) -> "Work":
        specs = node.specs
        touched = [x.spec if x.spec.size <= x.base.spec.size else x.base.spec for x in node.inputs]
        return Work(
            node.op.flops(*specs),
            sum(x.nbytes for x in (*touched, *node.buffers.values()) if x.per_sample),
            sum(x.nbytes for x in touched if not x.per_sample),
            sum(y.spec.nbytes for y in node.outputs if not y.spec.per_sample),
            2 * len(node.buffers) - 1,
            node.op.rounds(*specs),
        )


class Costs:
    """The ways to run a loop on a target, as (lanes, tile), and what work costs in each."""

    def __init__(self, target: Target) -> None:
        self.target = target
        most = min(target.threads, target.batch)
        self.ways = [
            (lanes, tile)
            for lanes in ([most] if target.eager else _doublings(most))
            for tile in _doublings(min(-(-target.batch // lanes), target.max_tile or target.batch))
        ]
        if target.eager:
            self.ways = self.ways[-1:]
        self.lanes, self.tiles = np.array(self.ways).T
        self._known: dict[Work, Array] = {}

    def _byte(self, working_set: Array | float) -> Array:
        missing = 1 - np.minimum(1, self.target.cache / np.maximum(working_set, 1))
        return CACHED_BYTE + (FAR_BYTE - CACHED_BYTE) * missing

    def in_loop(self, work: Work) -> Array:
        """Seconds for the batch, in each of the ways."""
        if work not in self._known:
            samples = np.ceil(self.target.batch / self.lanes)
            tiles = np.ceil(samples / self.tiles)
            byte = self._byte(self.tiles * work.sample_bytes / work.rounds)
            call = np.where(self.lanes > 1, CONTENDED_CALL * np.maximum(1, self.lanes / 4), CALL)
            each_tile = work.calls * call + work.shared_bytes * self._byte(4 * work.shared_bytes)
            additions = 3 * (tiles - 1) + 3 * (self.lanes - 1) + 1
            self._known[work] = (
                samples * (work.flops * FLOP + work.sample_bytes * byte)
                + tiles * work.rounds * each_tile
                + additions * work.summed_bytes * self._byte(4 * work.summed_bytes)
            )
        return self._known[work]

    def in_parts(self, work: Work, per_sample: bool) -> tuple[float, int]:
        """Seconds and lanes for a node that takes the whole batch, and divides its weights."""
        batch = self.target.batch if per_sample else 1
        divided = batch * work.flops * FLOP + (work.shared_bytes + work.summed_bytes) * FAR_BYTE
        return min(
            (
                (divided + batch * work.sample_bytes * FAR_BYTE * (1 + lanes) / 2) / lanes
                + BARRIER * (lanes > 1),
                lanes,
            )
            for lanes in _doublings(self.target.threads)
        )

    def cut(self, crossing_bytes: float) -> Array:
        """Seconds to start a new loop, which must fetch so many bytes of each sample from afar."""
        far = 2 * crossing_bytes * self.target.batch / self.lanes * FAR_BYTE
        return far + np.where(self.lanes > 1, BARRIER, CALL)


def _doublings(most: int) -> list[int]:
    return [1 << n for n in range((most - 1).bit_length())] + [most]
