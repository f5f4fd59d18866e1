"""Permutation importance: how far a model's score falls when one column's values are shuffled."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nntrain.data.feed import Feed, SampleFeed
from nntrain.data.ports import as_array
from nntrain.data.tables.layout import Layout
from nntrain.errors import DataError
from nntrain.graph import Array
from nntrain.metrics import METRICS, UndefinedError
from nntrain.report.error_analysis import MAX_LISTED
from nntrain.report.tables import Block, Table, metric_text, shortened
from nntrain.training import Learner, Mode
from nntrain.training.metrics import OutputReader, usual_metric

REPEATS = 5

Masks = dict[int, Array]
"""A column's values: by the index of each input that has any, a mask in a sample's shape."""


class ColumnImportance(NamedTuple):
    column: str
    mean: float
    deviation: float


class Importance(NamedTuple):
    metric: str
    score: float
    """The metric's value without any shuffle."""
    samples: int
    columns: list[ColumnImportance]
    """The most important first."""

    def table(self) -> list[Block]:
        lines = [
            [shortened(name, 61), f"{mean:.4f}", f"{deviation:.4f}"]
            for name, mean, deviation in self.columns[:MAX_LISTED]
        ]
        remark = (
            f"The {self.metric} is {metric_text(self.metric, self.score)} on {self.samples:,} "
            f"samples, and each column was shuffled {REPEATS} times."
        )
        if len(self.columns) > MAX_LISTED:
            remark += f" These are the first of {len(self.columns):,} columns."
        return [Table(["column", f"drop in {self.metric}", "deviation"], lines, (1, 2)), remark]


def columns_of(feed: Feed, inputs: Sequence[int]) -> dict[str, Masks]:
    """The columns of a table, or the positions in flat arrays. Other data has none."""
    columns: dict[str, Masks] = {}
    layout = feed.learned.decoder
    for index in inputs:
        port = feed.signature.inputs[index]
        if isinstance(layout, Layout):
            own = layout.inputs[index]
            names = np.repeat([c.name for c in own], [c.width for c in own])
            names = np.broadcast_to(layout.arranged(names, own, port), port.shape)
        elif layout is None and port.size == port.shape[-1]:
            names = np.array([f"{port.name}[{n}]" for n in range(port.size)]).reshape(port.shape)
        else:
            return {}
        for name in dict.fromkeys(names.ravel().tolist()):
            columns.setdefault(name, {})[index] = names == name
    return columns


def permutation_importance(learner: Learner, max_samples: int) -> Importance:
    """Score the first output on the set that `eval` reads, or on a random part of a large one."""
    feed, labels = learner.data.evaluation_set()[1], learner.network.signature.labels
    columns = columns_of(feed, learner.network.needed_inputs)
    if not (isinstance(feed, SampleFeed) and columns):
        raise DataError("importance is for the columns of a table or of flat arrays", feed.origin)
    if not labels or labels[0].index_count:
        raise DataError("importance needs an output of classes or regression targets", feed.origin)
    metric = usual_metric(labels[0]) or ("accuracy" if feed.learned.classes() else "r2")
    inputs, targets = _samples(feed, max_samples)
    runner = learner.engine.runner(Mode.EVALUATE)
    reader = OutputReader(learner.network, feed.learned)

    def score(arrays: Sequence[Array]) -> float:
        accumulator = METRICS[metric].accumulator(runner.scored[0].shape[-1])
        for batch in runner.fill(arrays, targets):
            runner.run(batch)
            accumulator.add(*reader.read(runner, 0, batch.count))
        try:
            return float(METRICS[metric].formula(accumulator))
        except UndefinedError as reason:
            raise DataError(f"importance needs {metric}, but {reason}", feed.origin) from None

    orders, found = list(shuffles(len(inputs[0]))), []
    with learner.engine.running():
        if not math.isfinite(baseline := score(inputs)):
            raise DataError(f"importance needs {metric}, which is not finite", feed.origin)
        for name, masks in columns.items():
            drops = baseline - np.array([score(_shuffled(inputs, masks, each)) for each in orders])
            found.append(ColumnImportance(name, float(drops.mean()), float(drops.std())))
    return Importance(metric, baseline, len(inputs[0]), sorted(found, key=lambda c: -c.mean))


def shuffles(count: int) -> Iterator[Array]:
    """The orders of the samples. All columns get the same ones, which makes them comparable."""
    random = np.random.default_rng(0)
    return (random.permutation(count) for _ in range(REPEATS))


def _samples(feed: SampleFeed, limit: int) -> tuple[list[Array], list[Array]]:
    """The inputs and labels of up to `limit` samples, as the model takes them."""
    rows = as_array(feed.rows)
    if len(rows) > limit:
        rows = np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))
    inputs, labels = (
        [np.empty((len(rows), *port.shape), np.float32) for port in ports]
        for ports in (feed.signature.inputs, feed.signature.labels)
    )
    (_,) = replace(feed, rows=rows, shuffle=False, augmentation=None).batches(inputs, labels)
    return inputs, labels


def _shuffled(inputs: Sequence[Array], masks: Masks, order: Array) -> list[Array]:
    return [np.where(masks[n], x[order], x) if n in masks else x for n, x in enumerate(inputs)]
