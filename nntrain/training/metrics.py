"""Figures of merit, added up batch by batch. Every sample counts alike."""

import numpy as np

from nntrain.data import Batch, Signature
from nntrain.graph import Array
from nntrain.training.engine import Runner


class Tally:
    """The loss and, for a classifier, the accuracy of the samples so far."""

    def __init__(self, signature: Signature) -> None:
        self.samples, self._loss, self._correct = 0, 0.0, 0.0
        self._classified = next((i for i, p in enumerate(signature.labels) if p.categorical), None)

    def add(self, runner: Runner, batch: Batch) -> None:
        self.samples += batch.total
        self._loss += runner.loss * batch.total
        if (index := self._classified) is not None:
            hits = _classes(runner.outputs[index][: batch.count]) == _classes(
                runner.labels[index][: batch.count]
            )
            self._correct += np.count_nonzero(hits) * batch.count / hits.size

    def figures(self, prefix: str = "") -> dict[str, float]:
        figures = {"loss": self._loss, "accuracy": self._correct}
        if self._classified is None:
            del figures["accuracy"]
        return {prefix + key: float(total / self.samples) for key, total in figures.items()}


def _classes(scores: Array) -> Array:
    return scores >= 0.5 if scores.shape[-1] == 1 else scores.argmax(-1)
