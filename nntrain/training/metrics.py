"""The loss and the metrics of one pass over a data set. Every sample has the same weight."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import numpy as np

from nntrain.data import Batch, Feed, Port, Preprocessing
from nntrain.errors import ConfigError, warn
from nntrain.graph import Array
from nntrain.metrics import (
    Accumulator,
    Neighbours,
    RocCurve,
    TopK,
    UndefinedError,
    metric_named,
    value_or_nan,
)
from nntrain.metrics.probabilities import sigmoid, softmax
from nntrain.network import Network
from nntrain.runtime.ranks import Ranks
from nntrain.training.history import Record
from nntrain.training.runner import Runner, paired


def link_function(network: Network, port: Port) -> Callable[[Array], Array]:
    """Return what turns an output into what metrics judge, such as logits into probabilities."""
    if port.task == "anomaly":  # This keeps the scores' order, and puts the threshold at 0.5.
        return lambda scores: 1 / (1 + 1 / np.maximum(scores, 1e-30, dtype=np.float64))
    if port.quantiles:
        return lambda rows: rows[..., port.median : port.median + 1, :]
    loss = network.layers[port.name].loss(network.settings.loss)
    if port.categorical and loss and loss.gives_logits:
        return sigmoid if port.binary or port.shape[-1] == 1 else softmax
    return np.asarray


def usual_metric(port: Port) -> str | None:
    """Return the metric that a label gets without being asked for."""
    by_task = {"anomaly": "auc", "similarity": "knn_accuracy"}
    return by_task.get(port.task, "accuracy" if port.categorical else None)


class OutputReader:
    """Reads a batch's outputs as metrics take them: as probabilities, or in the labels' units."""

    def __init__(self, network: Network, preprocessing: Preprocessing) -> None:
        self._links = [link_function(network, port) for port in network.signature.labels]
        self._scalings = [preprocessing.label_coding(n).scaling for n in range(len(self._links))]

    def read(self, runner: Runner, index: int, count: int) -> tuple[Array, Array]:
        """Return the outputs and the labels of the first `count` samples, for one label."""
        outputs, labels = self.unlinked(runner, index, count)
        return self._links[index](outputs), labels

    def unlinked(self, runner: Runner, index: int, count: int) -> tuple[Array, Array]:
        """As `read`, but the outputs are those that `predict` gives."""
        outputs, labels = runner.scored[index][:count], runner.labels[index][:count]
        if scaling := self._scalings[index]:
            outputs, labels = (scaling.undo(y.astype(np.float64)) for y in (outputs, labels))
        return outputs, labels


class MetricAccumulator:
    """The loss and the metrics of the samples so far. A classifier always has its accuracy.

    With `ranks`, each adds its own samples, and all must call `compute` or `arrays` together.
    """

    def __init__(
        self,
        network: Network,
        preprocessing: Preprocessing | None = None,
        ranks: Ranks | None = None,
    ) -> None:
        self.samples, self._loss, self._ranks = 0, 0.0, ranks
        self._network = network
        self._reader = OutputReader(network, preprocessing or Preprocessing())
        self._binary = [label.binary for label in network.trace.labels.values()]
        self._accumulators: dict[str, tuple[int, Accumulator]] = {}
        """By key, each with the index of the label that it scores."""
        names = [
            *filter(None, map(usual_metric, network.signature.labels)),
            *network.settings.metrics,
        ]
        self.formulas = {name: self._formula(name) for name in names}

    def _formula(self, name: str) -> Callable[[], float]:
        (kind, formula), ports = metric_named(name), self._network.signature.labels
        suited = (i for i, port in enumerate(ports) if port.categorical == kind.classifies)
        index, trace = next(suited, 0), self._network.trace
        outputs = paired(trace.outputs, trace.labels)
        origin = self._network.description.model.origin_of("metrics")
        if (kind is Neighbours) != any(port.task == "similarity" for port in ports):
            message = "knn_accuracy is for loss = triplet, and the only metric for it"
            raise ConfigError(f"{message}; remove {name}", origin)
        if index >= len(outputs) or not (
            outputs[index].shape[1:] == ports[index].shape
            or kind is Neighbours
            or ports[index].quantiles
        ):
            message = f"{name} needs a label and an output of the same shape; remove the metric"
            raise ConfigError(message, origin)
        if (units := outputs[index].shape[-1]) == 1 and kind is TopK:
            message = (
                f"{name} needs a unit for each class, but {ports[index]} has one; use accuracy"
            )
            raise ConfigError(message, origin)
        return partial(formula, self._accumulators.setdefault(kind.key, (index, kind(units)))[1])

    def add(self, runner: Runner, batch: Batch) -> None:
        self.samples += batch.total
        self._loss += runner.loss * batch.total
        for index, accumulator in self._accumulators.values():
            mask, real = runner.masks[index], np.ones(1, bool) if self._binary[index] else None
            real = real if mask is None else mask[: batch.count] > 0
            accumulator.add(*self._reader.read(runner, index, batch.count), real)

    def preview(self) -> Record:
        """Return the metrics that are cheap to compute, for a progress display."""
        record = {"loss": self._loss / self.samples}
        with suppress(KeyError, UndefinedError):
            record["accuracy"] = self.formulas["accuracy"]()
        return record

    def compute(self, prefix: str = "") -> Record:
        """Return the loss and all metrics, with `prefix` before their names."""
        if self._ranks:
            whole = MetricAccumulator(self._network)
            whole.restore(self.arrays())
            return whole.compute(prefix)
        if not math.isfinite(self._loss):
            warn(f"{prefix}loss is not finite; look for huge values in the samples or the weights")
        formulas = {} if self._lacks_anomalies() else self.formulas
        values = {prefix + n: value_or_nan(prefix + n, f) for n, f in formulas.items()}
        return {f"{prefix}loss": self._loss / self.samples, **values}

    def _lacks_anomalies(self) -> bool:
        """Whether a detector saw only normal samples, as it always does in training."""
        if not any(port.task == "anomaly" for port in self._network.signature.labels):
            return False
        return not self._accumulators[RocCurve.key][1].sums[:, 1].any()

    def arrays(self) -> dict[str, Array]:
        """Return the state for a checkpoint, merged over all ranks."""
        accumulators = {key: each for key, (_, each) in self._accumulators.items()}
        sums = {key: each.sums for key, each in accumulators.items()}
        if self._ranks:
            shares = self._ranks.gather(sums)
            sums = {
                key: each.merged([x[key] for x in shares]) for key, each in accumulators.items()
            }
        return {"loss": np.array([self.samples, self._loss]), **sums}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """A metric that the checkpoint does not have covers only the samples from here on."""
        self.samples, self._loss = int(arrays["loss"][0]), float(arrays["loss"][1])
        for key, (_, accumulator) in self._accumulators.items():
            if key in arrays and not (self._ranks and self._ranks.rank):
                accumulator.sums = arrays[key].copy()


def record_keys(network: Network, feeds: Mapping[str, Feed]) -> list[str]:
    """Return the keys of an epoch's record that `monitor` may name."""
    keys = ["loss", *MetricAccumulator(network).formulas]
    return [*keys, *(f"valid_{key}" for key in keys if "valid" in feeds)]
