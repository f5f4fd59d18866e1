"""Figures of merit, added up batch by batch. Every sample counts alike."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from nntrain.data import Batch, Port, Preprocessing
from nntrain.errors import ConfigError, warn
from nntrain.graph import Array
from nntrain.layers import Loss, layers
from nntrain.network import Network
from nntrain.runtime.ranks import Ranks
from nntrain.training.engine import Runner, paired
from nntrain.training.history import Record
from nntrain.training.measures import Counts, Errors, Hits, Measure, Places, Scores, UndefinedError

_MEASURES: dict[str, type[Measure]] = {
    "accuracy": Hits,
    **dict.fromkeys(("precision", "recall", "f1"), Counts),
    "auc": Scores,
    **dict.fromkeys(("mae", "rmse", "r2"), Errors),
}


class MetricAccumulator:
    """The loss and the metrics of the samples so far. A classifier always has its accuracy.

    With `ranks`, each adds its own samples, and all must ask for `figures` or `arrays` together.
    """

    def __init__(
        self,
        network: Network,
        preprocessing: Preprocessing | None = None,
        ranks: Ranks | None = None,
    ) -> None:
        self.samples, self._loss, self._ranks = 0, 0.0, ranks
        self._network, self._preprocessing = network, preprocessing or Preprocessing()
        self._measures: dict[str, tuple[int, Measure]] = {}
        """By the name of its class, each with the number of the label that it is about."""
        self._squashings = [squashing(network, port) for port in network.signature.labels]
        classifies = any(port.categorical for port in network.signature.labels)
        names = ["accuracy"] * classifies + list(network.settings.metrics)
        self._formulas = {name: self._formula(name) for name in names}

    def _formula(self, name: str) -> Callable[[], float]:
        kind, ports = _MEASURES.get(name, Places), self._network.signature.labels
        suited = (i for i, port in enumerate(ports) if port.categorical == (kind is not Errors))
        index, trace = next(suited, 0), self._network.trace
        outputs = paired(trace.outputs, trace.labels)
        origin = self._network.description.model.origin_of("metrics")
        if index >= len(outputs) or outputs[index].shape[1:] != ports[index].shape:
            message = f"{name} needs a label and an output of the same shape; remove the metric"
            raise ConfigError(message, origin)
        if (units := ports[index].shape[-1]) == 1 and kind is Places:
            message = (
                f"{name} needs a unit for each class, but {ports[index]} has one; use accuracy"
            )
            raise ConfigError(message, origin)
        measure: Any = self._measures.setdefault(kind.__name__.lower(), (index, kind(units)))[1]
        return (
            partial(measure.top, int(name.strip("top_")))
            if kind is Places
            else getattr(measure, name)
        )

    @property
    def keys(self) -> list[str]:
        return ["loss", *self._formulas]

    def add(self, runner: Runner, batch: Batch) -> None:
        self.samples += batch.total
        self._loss += runner.loss * batch.total
        for index, measure in self._measures.values():
            outputs, labels = (
                runner.scored[index][: batch.count],
                runner.labels[index][: batch.count],
            )
            if scaling := self._preprocessing.label_coding(index).scaling:
                outputs, labels = scaling.undo(outputs), scaling.undo(labels)
            if squash := self._squashings[index]:
                outputs = squash(outputs)
            units = labels.shape[-1]
            outputs, labels = outputs.reshape(-1, units), labels.reshape(-1, units)
            if len(labels) > batch.count and units > 1 and not isinstance(measure, Errors):
                real = labels.any(1)  # A sequence's padding has no class.
                outputs, labels = outputs[real], labels[real]
            if len(labels):
                measure.add(outputs, labels)

    def glance(self) -> Record:
        """The figures that cost nothing to work out, for a progress display."""
        figures = {"loss": self._loss / self.samples}
        with suppress(KeyError, UndefinedError):
            figures["accuracy"] = self._formulas["accuracy"]()
        return figures

    def figures(self, prefix: str = "") -> Record:
        """One that is undefined is NaN, with a warning that says why."""
        if self._ranks:
            whole = MetricAccumulator(self._network)
            whole.restore(self.arrays())
            return whole.figures(prefix)
        figures = {f"{prefix}loss": self._loss / self.samples}
        if not math.isfinite(self._loss):
            warn(f"{prefix}loss is not finite; look for huge values in the samples or the weights")
        for name, formula in self._formulas.items():
            try:
                figures[prefix + name] = float(formula())
            except UndefinedError as reason:
                warn(f"{prefix}{name} is undefined: {reason}")
                figures[prefix + name] = math.nan
        return figures

    def arrays(self) -> dict[str, Array]:
        sums = {name: measure.sums for name, (_, measure) in self._measures.items()}
        if self._ranks:
            shares = self._ranks.gather(sums)
            sums = {n: m.merged([x[n] for x in shares]) for n, (_, m) in self._measures.items()}
        return {"loss": np.array([self.samples, self._loss]), **sums}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """A metric that is new covers only the samples from here on."""
        self.samples, self._loss = int(arrays["loss"][0]), float(arrays["loss"][1])
        for name, (_, measure) in self._measures.items():
            if name in arrays and not (self._ranks and self._ranks.rank):
                measure.sums = arrays[name].copy()


def squashing(network: Network, port: Port) -> Callable[[Array], Array] | None:
    """What makes probabilities of an output, if its loss hands on logits."""
    node = network.layers[port.name]
    kind = node.kind if isinstance(node.layer, Loss) else network.settings.loss
    # Neither name is a layer's, and a search for one would import every family.
    if kind in (None, "cross", "none") or not port.categorical:
        return None
    if not getattr(layers[str(kind)], "gives_logits", False):
        return None
    return _sigmoid if port.shape[-1] == 1 or "sigmoid" in str(kind) else _softmax


def _sigmoid(logits: Array) -> Array:
    return (1 + np.tanh(logits.astype(np.float64) / 2)) / 2


def _softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)
