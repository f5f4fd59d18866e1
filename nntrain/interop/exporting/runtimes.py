"""Helpers for passing samples to another runtime, and for calling its quantizer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from nntrain.errors import FormatError
from nntrain.graph import Array


def batches(arrays: Sequence[Array], size: int) -> Iterator[list[Array]]:
    """A file's batch size may be fixed, so the last batch is filled up with the first samples."""
    count = len(arrays[0])
    for start in range(0, count, size):
        yield [x[np.arange(start, start + size) % count] for x in arrays]


def run_in_batches(
    run: Callable[[list[Array]], list[Array]], inputs: Sequence[Array], size: int
) -> list[Array]:
    results = map(run, batches(inputs, size))
    return [np.concatenate(parts)[: len(inputs[0])] for parts in zip(*results)]


def to_shape(x: Array, axes: tuple[int, ...], shape: Sequence[int]) -> Array:
    """Transpose `x` by `axes` if that gives `shape`, and otherwise reshape it."""
    transposed = x.transpose(axes) if x.ndim == len(axes) else x
    return transposed if transposed.shape == tuple(shape) else x.reshape(shape)


@contextmanager
def quantizer_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, KeyError) as error:
        raise FormatError(f"the quantizer refuses it ({error}); save it in float32") from None
