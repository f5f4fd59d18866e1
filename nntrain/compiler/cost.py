"""A rough model of time, good enough to rank ways of running the same ops."""

from typing import NamedTuple

import numpy as np

from nntrain.compiler.kernels import Kernels, Needs
from nntrain.compiler.target import Target
from nntrain.graph import Array, Node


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
    def of(node: Node, needs: Needs) -> "Work":
        read = [x.spec if x.spec.size <= x.base.spec.size else x.base.spec for x in node.inputs]
        written = [*(y.spec for y in node.outputs), *needs.scratch.values()]
        return Work(
            node.op.flops(*node.specs),
            sum(x.nbytes for x in (*read, *written) if x.per_sample),
            sum(x.nbytes for x in read if not x.per_sample),
            sum(y.spec.nbytes for y in node.outputs if not y.spec.per_sample),
            2 * len(written) - 1,
            needs.rounds,
        )


class Costs:
    """The tilings of a loop on a target, as (workers, tile), and what work costs in each."""

    def __init__(self, target: Target, kernels: Kernels) -> None:
        self.target, self.speeds = target, kernels.speeds
        most = min(target.threads, target.batch)
        self.tilings = [
            (workers, tile)
            for workers in ([most] if target.eager else _doublings(most))
            for tile in _doublings(
                min(-(-target.batch // workers), target.max_tile or target.batch)
            )
        ]
        if target.eager:
            self.tilings = self.tilings[-1:]
        self.workers, self.tiles = np.array(self.tilings).T
        self._known: dict[Work, Array] = {}

    def _byte(self, working_set: Array | float) -> Array:
        """The seconds for a byte, of which a share misses the cache."""
        missing = 1 - np.minimum(1, self.target.cache / np.maximum(working_set, 1))
        return self.speeds.cached_byte * (1 - missing) + self.speeds.memory_byte * missing

    def in_loop(self, work: Work) -> Array:
        """The seconds for the batch, in each tiling."""
        if work not in self._known:
            speeds, workers = self.speeds, self.workers
            samples = np.ceil(self.target.batch / workers)
            tiles = np.ceil(samples / self.tiles)
            byte = self._byte(self.tiles * work.sample_bytes / work.rounds)
            call = np.where(
                workers > 1, speeds.contended_call * np.maximum(1, workers / 4), speeds.call
            )
            each_tile = work.calls * call + work.shared_bytes * self._byte(4 * work.shared_bytes)
            additions = 3 * (tiles - 1) + 3 * (workers - 1) + 1
            self._known[work] = (
                samples * (work.flops * speeds.flop + work.sample_bytes * byte)
                + tiles * work.rounds * each_tile
                + additions * work.summed_bytes * self._byte(4 * work.summed_bytes)
            )
        return self._known[work]

    def evicted(self, work: Work, all_shared_bytes: int) -> float:
        """What a loop's first tile costs more, as other nodes' weights have taken the cache."""
        slower = self._byte(4 * all_shared_bytes) - self._byte(4 * work.shared_bytes)
        # Workers that fetch the same bytes at the same time get them about half as fast.
        return float(work.shared_bytes * slower * min(2, self.workers.max()))

    def partitioned(self, work: Work, per_sample: bool, most: int) -> tuple[float, int]:
        """The seconds and the workers for a node that takes the whole batch at once."""
        batch, speeds = self.target.batch if per_sample else 1, self.speeds
        weights = (work.shared_bytes + work.summed_bytes) * speeds.memory_byte
        divided = batch * work.flops * speeds.flop + weights
        samples = batch * work.sample_bytes * speeds.memory_byte  # Half of it, every worker reads.
        return min(
            ((divided + samples * (1 + n) / 2) / n + speeds.barrier * (n > 1), n)
            for n in _doublings(most)
        )

    def cut(self, crossing_bytes: float) -> Array:
        """The seconds to start a new loop, if so many bytes of each sample leave the cache."""
        speeds = self.speeds
        fetching = 2 * crossing_bytes * self.target.batch / self.workers * speeds.memory_byte
        return fetching + np.where(self.workers > 1, speeds.barrier, speeds.call)


def _doublings(most: int) -> list[int]:
    return [1 << n for n in range((most - 1).bit_length())] + [most]
