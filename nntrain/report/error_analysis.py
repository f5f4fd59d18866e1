"""Where a model errs on a data set: metrics by class, residuals, and its worst mistakes.

The memory that this takes does not grow with the number of samples.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nntrain.data import Batch
from nntrain.graph import Array
from nntrain.metrics import Calibration, ClassCounts, ConfusionMatrix
from nntrain.metrics.probabilities import class_of, is_positive
from nntrain.report.tables import Block, Table, shortened
from nntrain.report.tasks import TaskAnalysis, task_analysis
from nntrain.training import Learner
from nntrain.training.metrics import OutputReader
from nntrain.training.runner import Runner

MAX_LISTED = 50
"""The most lines in a table of classes."""

_MAX_MISTAKES = 12
_MAX_RESIDUALS = 2000


class Mistake(NamedTuple):
    error: float
    row: int
    label: str
    prediction: str
    input: Array
    """The sample's first input, after preprocessing."""


class Output:
    """The analysis of one of the model's outputs."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.worst: list[Mistake] = []

    def add(self, outputs: Array, labels: Array, inputs: Array, rows: Array) -> None:
        """`outputs` and `labels` have the shape (samples, positions, units)."""
        errors = self._accumulate(outputs, labels).reshape(len(rows), -1)
        positions, errors = errors.argmax(1), errors.max(1)
        least = self.worst[-1].error if len(self.worst) == _MAX_MISTAKES else 0
        for index in np.argsort(-errors, kind="stable")[:_MAX_MISTAKES]:
            if errors[index] > least:
                texts = self._describe(outputs[index], labels[index], positions[index])
                self.worst.append(Mistake(errors[index], rows[index], *texts, inputs[index].copy()))
        self.worst = sorted(self.worst, key=lambda mistake: -mistake.error)[:_MAX_MISTAKES]

    def _accumulate(self, outputs: Array, labels: Array) -> Array:
        """Add a batch, and return how wrong each prediction is. A right one has the error 0."""
        raise NotImplementedError

    def _describe(self, outputs: Array, labels: Array, position: int) -> tuple[str, str]:
        """Return the text of one sample's label and of its prediction, at one of its errors."""
        raise NotImplementedError


class Classification(Output):
    def __init__(self, name: str, classes: Sequence[str], units: int) -> None:
        super().__init__(name)
        self.classes, self._units = classes, units
        self.confusion, self._counts = ConfusionMatrix(units), ClassCounts(units)
        self.calibration = Calibration(units)

    @property
    def multi_label(self) -> bool:
        """Whether a sample can have any number of classes, as the labels so far show."""
        return self._units > 1 and not self._counts.exclusive

    @property
    def calibrated_class(self) -> str | None:
        """The class whose probability `calibration` follows, or None if that says nothing."""
        if self.multi_label or not self.calibration.bins():
            return None
        return "the predicted class" if self._units > 2 else repr(shortened(self.classes[1], 31))

    def _accumulate(self, outputs: Array, labels: Array) -> Array:
        self.confusion.add(outputs, labels)
        self.calibration.add(outputs, labels)
        self._counts.add(outputs, labels)
        if self.multi_label:
            wrong = (is_positive(outputs) != is_positive(labels)).any(-1)
        else:
            is_real = labels.any(-1) | (self._units == 1)
            wrong = is_real & (class_of(outputs) != class_of(labels))
        return np.abs(outputs - labels).max(-1) * wrong

    def _describe(self, outputs: Array, labels: Array, position: int) -> tuple[str, str]:
        output = outputs[position]
        actual, predicted = (
            np.flatnonzero(is_positive(x)).tolist() if self.multi_label else [int(class_of(x))]
            for x in (labels[position], output)
        )
        probabilities = np.append(1 - output, output) if self._units == 1 else output
        where = f" at position {position}" * (len(outputs) > 1)
        return (
            (", ".join(self.classes[n] for n in actual) or "none") + where,
            ", ".join(f"{self.classes[n]} ({probabilities[n]:.0%})" for n in predicted) or "none",
        )

    def class_metrics(self) -> list[dict[str, Any]]:
        rows = (self._counts if self.multi_label else self.confusion).by_class()
        return [{"class": name, **row} for name, row in zip(self.classes, rows)]

    def table(self) -> list[Block]:
        """Of very many classes, it lists those with the lowest F1."""
        rows, keys, remarks = self.class_metrics(), ("precision", "recall", "f1"), []
        if len(rows) > MAX_LISTED:
            remarks = [f"The weakest of {len(rows):,} classes; eval --json has them all."]
            rows = [row for row in rows if row["samples"]]
            rows = sorted(rows, key=lambda row: (row["f1"], -row["samples"]))[:MAX_LISTED]
        lines = [
            [shortened(row["class"], 61), f"{row['samples']:,}"]
            + ["-" if row[key] is None else f"{row[key]:.1%}" for key in keys]
            for row in rows
        ]
        return [Table([self.name, "samples", *keys], lines, range(1, 5)), *remarks]

    def calibration_table(self) -> Table:
        lines = [[f"{p:.1%}", f"{seen:.1%}", f"{n:,}"] for n, p, seen in self.calibration.bins()]
        header = [f"probability of {self.calibrated_class}", "observed", "samples"]
        return Table(header, lines, range(3))


class Regression(Output):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._rng, self._reservoir = np.random.default_rng(0), np.empty((3, 0))

    @property
    def pairs(self) -> Array:
        """A row of targets and a row of predictions: all of them, or a random sample."""
        return self._reservoir[1:]

    def _accumulate(self, outputs: Array, labels: Array) -> Array:
        # Each pair gets a random key, and those with the smallest keys are kept.
        keyed = [self._rng.random(labels.size), labels.ravel(), outputs.ravel()]
        kept = np.hstack([self._reservoir, np.compress(np.isfinite(keyed[2]), keyed, axis=1)])
        if kept.shape[1] > _MAX_RESIDUALS:
            kept = kept[:, kept[0].argpartition(_MAX_RESIDUALS)[:_MAX_RESIDUALS]]
        self._reservoir = kept
        return np.abs(outputs - labels)

    def _describe(self, outputs: Array, labels: Array, position: int) -> tuple[str, str]:
        where = f" at position {position}" * (labels.size > 1)
        return f"{labels.flat[position]:.5g}{where}", f"{outputs.flat[position]:.5g}"


class ErrorAnalysis:
    """Evaluates a model and analyzes its classifiers, and with `regression` its other outputs."""

    def __init__(self, learner: Learner, regression: bool = True) -> None:
        (self.role, self.feed), self.samples = learner.data.evaluation_set(), 0
        self._reader = OutputReader(learner.network, self.feed.learned)
        self.outputs: dict[int, Output] = {}
        """By their index among the model's labels."""
        self.tasks: dict[int, TaskAnalysis] = {}
        for index, port in enumerate(self.feed.signature.labels):
            if task := task_analysis(self.feed, index):
                self.tasks[index] = task
            if port.task:
                continue
            classes, units = self.feed.learned.classes(index), port.shape[-1]
            if classes or port.categorical:
                numbers = [str(n) for n in range(max(units, 2))]
                self.outputs[index] = Classification(port.name, classes or numbers, units)
            elif regression and not port.index_count:
                self.outputs[index] = Regression(port.name)
        self.metrics = learner.evaluate(self._add)

    def _add(self, runner: Runner, batch: Batch) -> None:
        self.samples += (count := batch.count)
        for index, task in self.tasks.items() if count else ():
            task.add(
                *self._reader.unlinked(runner, index, count), runner.inputs[0][:count], batch.rows
            )
        for index, output in self.outputs.items() if count else ():
            pair = self._reader.read(runner, index, count)
            outputs, labels = (x.reshape(count, -1, x.shape[-1]) for x in pair)
            if outputs.shape == labels.shape:  # A plug-in's loss may take labels of another shape.
                output.add(outputs, labels, runner.inputs[0], batch.rows)

    def class_metrics(self) -> list[dict[str, Any]]:
        return [{"output": x.name, **row} for x in self._classifiers() for row in x.class_metrics()]

    def tables(self) -> list[Block]:
        blocks = [block for output in self._classifiers() for block in output.table()]
        return blocks + [block for task in self.tasks.values() for block in task.tables()]

    def calibrated(self) -> Classification | None:
        """The first output, if it has a calibration to show."""
        first = self.outputs.get(0)
        return first if isinstance(first, Classification) and first.calibrated_class else None

    def _classifiers(self) -> list[Classification]:
        return [output for output in self.outputs.values() if isinstance(output, Classification)]
