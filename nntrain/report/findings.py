"""What one pass over a set shows of each output: per class, in residuals, and at its worst.

Nothing here grows with the number of samples.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nntrain.data import Batch, Feed
from nntrain.graph import Array
from nntrain.report.tables import Block, Table, shortened
from nntrain.training.engine import Runner

LISTED = 50
"""The most lines in a table of classes."""

_WORST = 12
_RESIDUALS = 2000


class Mistake(NamedTuple):
    badness: float
    row: int
    label: str
    prediction: str
    given: Array
    """The sample's first input, as the model got it."""


class Output:
    def __init__(self, name: str) -> None:
        self.name = name
        self.worst: list[Mistake] = []

    def add(self, outputs: Array, labels: Array, inputs: Array, rows: Array) -> None:
        """`outputs` and `labels` have the axes sample, position and unit."""
        badness = self._tally(outputs, labels).reshape(len(rows), -1)
        places, badness = badness.argmax(1), badness.max(1)
        bar = self.worst[-1].badness if len(self.worst) == _WORST else 0
        for index in np.argsort(-badness, kind="stable")[:_WORST]:
            if badness[index] > bar:
                told = self._tell(outputs[index], labels[index], places[index])
                self.worst.append(Mistake(badness[index], rows[index], *told, inputs[index].copy()))
        self.worst = sorted(self.worst, key=lambda mistake: -mistake.badness)[:_WORST]

    def _tally(self, outputs: Array, labels: Array) -> Array:
        """Count a batch in. The result says how wrong each answer is; 0 is right."""
        raise NotImplementedError

    def _tell(self, outputs: Array, labels: Array, place: int) -> tuple[str, str]:
        """One sample's label and prediction, at a place in its part of `_tally`'s result."""
        raise NotImplementedError


class Classes(Output):
    """A sample has one class, the likeliest; or, once a label has shown that, any number."""

    def __init__(self, name: str, classes: Sequence[str]) -> None:
        super().__init__(name)
        self.classes, self.multi_label = classes, False
        self.confusion: Counter[tuple[int, int]] = Counter()
        """By label and prediction."""
        self._by_threshold = np.zeros((3, len(classes)), np.int64)

    def add(self, outputs: Array, labels: Array, inputs: Array, rows: Array) -> None:
        if outputs.shape[-1] == 1:
            # The second class wins a tie, as in the accuracy.
            outputs, labels = (
                np.concatenate([np.nextafter(1 - x, -1), x], -1) for x in (outputs, labels)
            )
        super().add(outputs, labels, inputs, rows)

    def _tally(self, outputs: Array, labels: Array) -> Array:
        truth, guess = labels.argmax(-1), outputs.argmax(-1)
        known = labels.any(-1)  # A row of zeros is padding, or has none of several classes.
        self.confusion.update(zip(truth[known].tolist(), guess[known].tolist()))
        wanted, given = labels > 0.5, outputs >= 0.5
        self._by_threshold += np.sum([wanted, given, wanted & given], axis=(1, 2))
        self.multi_label |= bool((wanted.sum(-1) > 1).any())
        errors = np.abs(outputs - labels).max(-1)
        return errors * (
            (wanted != given).any(-1) if self.multi_label else known & (truth != guess)
        )

    def _tell(self, outputs: Array, labels: Array, place: int) -> tuple[str, str]:
        odds, label = outputs[place], labels[place]
        truth, guess = (
            np.flatnonzero(x >= 0.5).tolist() if self.multi_label else [int(x.argmax())]
            for x in (label, odds)
        )
        where = f" at position {place}" * (len(outputs) > 1)
        return (
            (", ".join(self.classes[n] for n in truth) or "none") + where,
            ", ".join(f"{self.classes[n]} ({odds[n]:.0%})" for n in guess) or "none",
        )

    def figures(self) -> list[dict[str, Any]]:
        """For each class. A share of nothing is None."""
        counts = self._by_threshold
        if not self.multi_label:
            counts = np.zeros_like(counts)
            for (truth, guess), count in self.confusion.items():
                counts[[0, 1, 2], [truth, guess, truth]] += count, count, count * (truth == guess)
        return [
            {
                "class": name,
                "samples": wanted,
                "precision": hits / given if given else None,
                "recall": hits / wanted if wanted else None,
                "f1": 2 * hits / (wanted + given) if wanted + given else None,
            }
            for name, (wanted, given, hits) in zip(self.classes, counts.T.tolist())
        ]

    def table(self) -> list[Block]:
        """Of very many classes, those with the lowest F1."""
        rows, shares, cut = self.figures(), ("precision", "recall", "f1"), []
        if len(rows) > LISTED:
            cut = [f"The weakest of {len(rows):,} classes; eval --json has them all."]
            rows = [row for row in rows if row["samples"]]
            rows = sorted(rows, key=lambda row: (row["f1"], -row["samples"]))[:LISTED]
        lines = [
            [shortened(row["class"], 61), f"{row['samples']:,}"]
            + ["-" if row[key] is None else f"{row[key]:.1%}" for key in shares]
            for row in rows
        ]
        return [Table([self.name, "samples", *shares], lines, range(1, 5)), *cut]


class Amounts(Output):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._rng, self._drawn = np.random.default_rng(0), np.empty((3, 0))

    @property
    def pairs(self) -> Array:
        """Labels and predictions, in two rows: all of them, or a random choice."""
        return self._drawn[1:]

    def _tally(self, outputs: Array, labels: Array) -> Array:
        lots = [self._rng.random(labels.size), labels.ravel(), outputs.ravel()]
        drawn = np.hstack([self._drawn, np.compress(np.isfinite(lots[2]), lots, axis=1)])
        if drawn.shape[1] > _RESIDUALS:
            drawn = drawn[:, drawn[0].argpartition(_RESIDUALS)[:_RESIDUALS]]
        self._drawn = drawn
        return np.abs(outputs - labels)

    def _tell(self, outputs: Array, labels: Array, place: int) -> tuple[str, str]:
        where = f" at position {place}" * (labels.size > 1)
        return f"{labels.flat[place]:.5g}{where}", f"{outputs.flat[place]:.5g}"


class Findings:
    """Give `watch` to an evaluation of `feed`. Without `amounts`, only classes are looked at."""

    def __init__(self, feed: Feed, amounts: bool = True) -> None:
        self.feed, self.samples = feed, 0
        self.outputs: dict[int, Output] = {}
        """By their place among the model's labels."""
        for index, port in enumerate(feed.signature.labels):
            classes = feed.learned.classes(index)
            if classes or port.categorical:
                numbers = [str(n) for n in range(max(port.shape[-1], 2))]
                self.outputs[index] = Classes(port.name, classes or numbers)
            elif amounts:
                self.outputs[index] = Amounts(port.name)

    def watch(self, runner: Runner, batch: Batch) -> None:
        self.samples += (count := batch.count)
        outputs, labels = (
            self.feed.learned.outputs([x[:count] for x in side])
            for side in (runner.scored, runner.labels)
        )
        for index, output in self.outputs.items() if count else ():
            y, label = (x[index].reshape(count, -1, x[index].shape[-1]) for x in (outputs, labels))
            if y.shape == label.shape:  # A loss of the user's may take labels of another kind.
                output.add(y, label, runner.inputs[0], batch.rows)

    def class_figures(self) -> list[dict[str, Any]]:
        return [
            {"output": each.name, **row} for each in self._classified() for row in each.figures()
        ]

    def class_tables(self) -> list[Block]:
        return [block for output in self._classified() for block in output.table()]

    def _classified(self) -> list[Classes]:
        return [output for output in self.outputs.values() if isinstance(output, Classes)]
