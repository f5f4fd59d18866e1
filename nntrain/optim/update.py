"""One update of all trained weights: clip, decay and step, in chunks that fit the cache."""

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from nntrain.compiler.schedule import shares
from nntrain.graph import Array, Call
from nntrain.graph.kernels import scalar
from nntrain.optim.optimizers import Optimizer
from nntrain.runtime import Lanes, WeightStore, allocate

CHUNK = 1 << 16
_LANE_SIZE = 3 * CHUNK
"""A lane pays for itself from about so many weights."""

# The moments of a dead unit decay into the subnormal range, where arithmetic is 40 times slower,
# and stick there. Every so often, what is about to get there becomes zero.
_FLUSH_PERIOD = 32
_FLUSH_BELOW = 1e-28


class ParamGroup(NamedTuple):
    """What sets a weight apart in an update."""

    rate_scale: float = 1
    decay: float = 0
    """This times the weight joins its gradient, after clipping."""
    clip: float | None = None


class _Chunk(NamedTuple):
    span: slice
    treatment: ParamGroup


class Update:
    def __init__(
        self,
        optimizer: Optimizer,
        weights: WeightStore,
        param_groups: Mapping[str, ParamGroup],
        lanes: Lanes,
        threads: int,
    ) -> None:
        self.optimizer, self.weights, self._lanes = optimizer, weights, lanes
        self.state = {name: weights.like_trained() for name in optimizer.state}
        segments = list(_segments(weights, param_groups))
        names = optimizer.numbers(0, 0)
        self._numbers = {
            treatment.rate_scale: {name: np.zeros((), weights.dtype) for name in names}
            for _, treatment in segments
        }
        self._clip_factors = {t.clip: np.ones((), weights.dtype) for _, t in segments if t.clip}
        self._clipped = [weights.gradient[span] for span, treatment in segments if treatment.clip]
        self.calls: list[list[Call]] = []
        """For each lane."""
        self._flushes: list[list[Call]] = []
        for share in shares(weights.trained_size, lane_count(weights.trained_size, threads), 16):
            scratch = allocate(2 * CHUNK, weights.dtype).reshape(2, CHUNK)
            chunks = list(_chunks(segments, share))
            self.calls.append([call for chunk in chunks for call in self._step(chunk, scratch)])
            self._flushes.append(
                [call for chunk in chunks for call in self._flush(chunk.span, scratch)]
            )

    def _step(self, chunk: _Chunk, scratch: Array) -> Iterator[Call]:
        span, (rate_scale, decay, clip) = chunk
        w, g = self.weights.trained[span], self.weights.gradient[span]
        work, adjusted = scratch[:, : w.size]
        if clip:
            yield partial(np.multiply, g, self._clip_factors[clip], adjusted)
            g = adjusted
        if decay:
            yield partial(np.multiply, w, scalar(decay, w), work)
            yield partial(np.add, g, work, adjusted)
            g = adjusted
        state = {name: array[span] for name, array in self.state.items()}
        yield from self.optimizer.calls(w, g, work, **state, **self._numbers[rate_scale])

    def _flush(self, span: slice, scratch: Array) -> Iterator[Call]:
        for array in (self.weights.trained, *self.state.values()):
            values = array[span]
            sizes, large = scratch[0, : values.size], scratch[1].view(bool)[: values.size]
            yield partial(np.absolute, values, sizes)
            yield partial(np.greater, sizes, scalar(_FLUSH_BELOW, values), large)
            yield partial(np.multiply, values, large, values)

    def apply(self, step: int, rate: float) -> None:
        """Move the weights by the flat gradient."""
        for scale, arrays in self._numbers.items():
            for name, number in self.optimizer.numbers(step, rate * scale).items():
                arrays[name][()] = number
        if self._clipped:
            norm = math.hypot(*map(_norm, self._clipped)) + 1e-6
            for limit, factor in self._clip_factors.items():
                factor[()] = min(1, limit / norm)
        self._lanes.run(self.calls)
        if (step + 1) % _FLUSH_PERIOD == 0:
            self._lanes.run(self._flushes)


def lane_count(size: int, threads: int) -> int:
    return max(1, min(threads, size // _LANE_SIZE))


def _norm(x: Array) -> float:
    squares = float(np.dot(x, x))
    # An exploding gradient, the very one to clip, can overflow float32 when it is squared.
    return math.sqrt(squares if squares < math.inf else np.einsum("i,i", x, x, dtype=np.float64))


def _segments(weights: WeightStore, param_groups: Mapping[str, ParamGroup]) -> Iterator[_Chunk]:
    """The longest stretches of the flat array whose weights are treated alike."""
    for treatment, run in itertools.groupby(weights.spans, param_groups.__getitem__):
        spans = [weights.spans[name] for name in run]
        yield _Chunk(slice(spans[0].start, spans[-1].stop), treatment)


def _chunks(segments: list[_Chunk], share: range) -> Iterator[_Chunk]:
    for span, treatment in segments:
        start, stop = max(span.start, share.start), min(span.stop, share.stop)
        if start < stop:
            for part in shares(stop - start, -(-(stop - start) // CHUNK), 16):
                yield _Chunk(slice(start + part.start, start + part.stop), treatment)
