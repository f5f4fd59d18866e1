"""The layer types, one family a file. Importing a family registers it."""

from nntrain.layers import convolution, dense, inputs, losses, normalization, pooling, routing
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
    "convolution",
    "dense",
    "inputs",
    "layers",
    "losses",
    "normalization",
    "pooling",
    "routing",
]
