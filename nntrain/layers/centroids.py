"""The nearest-centroid classifier, which learns without gradients."""

from dataclasses import dataclass

import numpy as np

from nntrain.config import Count
from nntrain.graph import BATCH, Value, outer
from nntrain.layers.base import Layer, layers
from nntrain.layers.initializers import Initializer
from nntrain.layers.limits import check_constant_size
from nntrain.layers.masks import blocking
from nntrain.layers.scope import Scope


@layers.register("centroid_knn")
@dataclass(frozen=True, kw_only=True)
class NearestCentroid(Layer):
    """Scores each class by minus the distance to its mean. It takes the label, and has loss 0.

    In training, each sample first joins the mean of its class. A class with no samples never wins.
    """

    num_class: Count
    """The number of classes."""

    def lower(self, scope: Scope, x: Value) -> Value:
        classes, size = self.num_class, x.spec.size
        check_constant_size(classes)
        means = scope.weight("map", (classes, size), Initializer.ZEROS, trained=False)
        counts = scope.weight("num_samples", (classes,), Initializer.ZEROS, trained=False)
        label = scope.label((BATCH, 1, 1, classes), categorical=True).reshape(BATCH, classes)
        x = x.reshape(BATCH, size)
        if scope.training:
            # If a label's largest values tie, the first wins, so a sample joins one class.
            ranks = label.map(np.equal, label.max(1, keepdims=True)).astype(x.dtype)
            ranks *= np.arange(classes, 0, -1)
            members = ranks.map(np.equal, ranks.max(1, keepdims=True)).astype(x.dtype)
            new_counts = counts + members.sum(0)
            sums = means * counts.reshape(classes, 1) + outer(members, x)
            new_means = sums / new_counts.map(np.maximum, 1).reshape(classes, 1)
            scope.update(means, new_means)
            scope.update(counts, new_counts)
            means, counts = new_means, new_counts
        scope.add_loss(label.slice(1, 0, 1) * 0)
        distances = ((x.reshape(BATCH, 1, size) - means) ** 2).sum(2) ** 0.5
        return (blocking((counts > 0).astype(x.dtype)) - distances).reshape(BATCH, 1, 1, classes)
