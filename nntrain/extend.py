"""All that a layer, optimizer, scheduler or data source of your own needs."""

from nntrain.config import (
    Above,
    AtLeast,
    AtMost,
    Below,
    Count,
    Fraction,
    InputPath,
    NonNegative,
    Pair,
    Positive,
    PropertyError,
)
from nntrain.data import Source, sources
from nntrain.graph import BATCH, ShapeError, Value
from nntrain.layers import Activation, Initializer, Layer, Loss, Scope, Weighted, layers
from nntrain.optim import Optimizer, Scheduler, optimizers, schedulers

__all__ = [
    "BATCH",
    "Above",
    "Activation",
    "AtLeast",
    "AtMost",
    "Below",
    "Count",
    "Fraction",
    "Initializer",
    "InputPath",
    "Layer",
    "Loss",
    "NonNegative",
    "Optimizer",
    "Pair",
    "Positive",
    "PropertyError",
    "Scheduler",
    "Scope",
    "ShapeError",
    "Source",
    "Value",
    "Weighted",
    "layers",
    "optimizers",
    "schedulers",
    "sources",
]
