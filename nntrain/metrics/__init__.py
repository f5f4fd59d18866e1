"""Each metric, defined once for training, reports and quantization.

To add a metric, write its formula as a method of an accumulator, and add a row to `METRICS`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nntrain.metrics.accumulator import Accumulator, UndefinedError, value_or_nan
from nntrain.metrics.classification import (
    Accuracy,
    Calibration,
    ClassCounts,
    ConfusionMatrix,
    RocCurve,
    TopK,
)
from nntrain.metrics.neighbours import Neighbours
from nntrain.metrics.regression import RegressionErrors


class Metric(NamedTuple):
    """The accumulator that a metric needs, and the formula that computes the metric from it."""

    accumulator: type[Accumulator]
    formula: Callable[[Any], float]


METRICS = {
    "accuracy": Metric(Accuracy, Accuracy.accuracy),
    "precision": Metric(ClassCounts, ClassCounts.precision),
    "recall": Metric(ClassCounts, ClassCounts.recall),
    "f1": Metric(ClassCounts, ClassCounts.f1),
    "dice": Metric(ClassCounts, ClassCounts.f1),
    "iou": Metric(ClassCounts, ClassCounts.iou),
    "auc": Metric(RocCurve, RocCurve.auc),
    "mae": Metric(RegressionErrors, RegressionErrors.mae),
    "rmse": Metric(RegressionErrors, RegressionErrors.rmse),
    "r2": Metric(RegressionErrors, RegressionErrors.r2),
    "knn_accuracy": Metric(Neighbours, Neighbours.accuracy),
}


def metric_named(name: str) -> Metric:
    """Look up a name in `METRICS`, or else read it as a top-k accuracy, such as `top5`."""
    return METRICS.get(name) or Metric(TopK, partial(TopK.accuracy, k=int(name.strip("top_"))))
