"""Gathering and scattering rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nntrain.backends.interface import Call
from nntrain.backends.numpy.calls import (
    fill,
    flat,
    reshaped,
)
from nntrain.backends.numpy.registry import kernel
from nntrain.graph import BATCH, Array, Spec
from nntrain.ops.indexing import Gather, Indices, ScatterAdd, Select


@kernel(Indices)
def _indices(op: Indices, x: Array, out: Array) -> Iterator[Call]:
    def check() -> None:
        if not (x.min() > -1 and x.max() < op.count):
            raise op.error(x[~((x > -1) & (x < op.count))][0])

    yield check
    yield partial(np.copyto, out, x, "unsafe")


def _in_all_tables(indices: Array, tables: Array, out: Array) -> Call:
    """From rows of each sample's table to rows of those tables one after another."""
    starts = np.arange(len(tables)).reshape(-1, *(1,) * (indices.ndim - 1)) * tables.shape[1]
    return partial(np.add, indices, starts, out)


def _gather_scratch(op: Gather, table: Spec, indices: Spec) -> dict[str, Spec]:
    return {"rows": Spec.of(indices.shape, np.intp)} if table.per_sample else {}


@kernel(Gather, scratch=_gather_scratch)
def _gather(
    op: Gather, table: Array, indices: Array, out: Array, *, rows: Array | None = None
) -> Iterator[Call]:
    if rows is not None:
        yield _in_all_tables(indices, table, rows)
        table, indices = reshaped(table, -1, table.shape[-1]), rows
    yield partial(table.take, indices, 0, out, "clip")  # The default mode would copy `out`.


def _scatter_scratch(op: ScatterAdd, indices: Spec, rows: Spec) -> dict[str, Spec]:
    return {
        "starts": Spec.of(indices.shape, np.intp),
        "cells": Spec.of(rows.shape, np.intp),
        "packed": Spec.of(rows.shape, rows.dtype),
    }


@kernel(ScatterAdd, scratch=_scatter_scratch)
def _scatter_add(
    op: ScatterAdd, indices: Array, rows: Array, out: Array, **scratch: Array
) -> Iterator[Call]:
    starts, cells = scratch["starts"], scratch["cells"]
    yield fill(out)
    if BATCH in op.rows:
        yield _in_all_tables(indices, out, starts)
        indices, out = starts, reshaped(out, -1, out.shape[-1])
    # `add.at` is fast only along one axis. A worker's columns are not contiguous, so the axis spans
    # the other workers' too, which no index points at.
    width, step = out.shape[1], out.strides[0] // out.itemsize
    span = as_strided(out, ((len(out) - 1) * step + width,), (out.itemsize,))
    yield partial(np.multiply, indices, step, starts)
    yield partial(np.add, starts[..., None], np.arange(width), cells)
    if not rows.flags.c_contiguous:
        yield partial(np.copyto, scratch["packed"], rows)
        rows = scratch["packed"]
    yield partial(np.add.at, span, flat(cells), flat(rows))


@kernel(Select)
def _select(op: Select, condition: Array, a: Array, b: Array, out: Array) -> Iterator[Call]:
    yield partial(np.copyto, out, b)
    yield partial(np.copyto, out, a, where=condition)
