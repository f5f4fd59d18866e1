"""The layer types, one family a file. Importing a family registers it."""

from nntrain.layers import (  # noqa: F401
    arithmetic,
    attention,
    cells,
    centroids,
    convolution,
    dense,
    elementwise,
    inputs,
    losses,
    normalization,
    pooling,
    preprocessing,
    recurrent,
    retired,
    routing,
    shapes,
    upsampling,
)
from nntrain.layers.activations import Activation
from nntrain.layers.base import Connection, Layer, Weighted, layers
from nntrain.layers.initializers import Initializer
from nntrain.layers.losses import Loss
from nntrain.layers.scope import Scope, Trace, WeightInfo

__all__ = [
    "Activation",
    "Connection",
    "Initializer",
    "Layer",
    "Loss",
    "Scope",
    "Trace",
    "WeightInfo",
    "Weighted",
    "layers",
]
