"""Max pooling, with comparisons that take one byte for each cell."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.kernels.window import im2col, im2col_scratch
from nntrain.backends.numpy.registry import Selection, kernel, selects
from nntrain.graph import Array, Spec, Value
from nntrain.ops.pooling import MaxPool, MaxUnpool, cell_ranks
from nntrain.ops.window import Im2Col


@selects(MaxPool)
def _maximum_only(
    selection: Selection, op: MaxPool, results: tuple[Value, Value], x: Value
) -> tuple[Value, Value] | None:
    """Where no gradient needs the winners, their part of the decomposition is dead code."""
    return None if selection.graph.readers[results[1]] else op.decompose(x)


def _scratch(op: MaxPool, x: Spec) -> dict[str, Spec]:
    cells = Im2Col(op.window).results(x)
    ties = cells.like(dtype=cell_ranks(op.window.cells).dtype)
    return {"cells": cells, "ties": ties, **im2col_scratch(Im2Col(op.window), x)}


@kernel(MaxPool, scratch=_scratch)
def _max_pool(
    op: MaxPool, x: Array, out: Array, winner: Array, *, cells: Array, ties: Array, **scratch: Array
) -> Iterator[Call]:
    yield from im2col(Im2Col(op.window, -np.inf), x, cells, **scratch)
    yield partial(np.maximum.reduce, cells, 1, None, out)
    yield partial(np.equal, cells, out[:, None], ties.view(bool) if ties.itemsize == 1 else ties)
    yield partial(np.multiply, ties, cell_ranks(op.window.cells), ties)
    yield partial(np.maximum.reduce, ties, 1, None, winner)


@kernel(MaxUnpool, scratch=lambda op, *inputs: {"won": op.results(*inputs).like(dtype=bool)})
def _max_unpool(
    op: MaxUnpool, dy: Array, winner: Array, out: Array, *, won: Array
) -> Iterator[Call]:
    yield partial(np.equal, winner, cell_ranks(op.cells), won)
    yield partial(np.copyto, out, won)
    yield partial(np.multiply, out, dy, out)
