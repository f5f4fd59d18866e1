"""More workloads, each written once as a chain of layers and built for both frameworks."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

CLASSES = 10


class Extra(NamedTuple):
    shape: tuple[int, int, int]
    batch: int
    steps: int
    layers: list[tuple]
    """All but the last layer, which gives the classes."""


def _separable(channels, filters, stride):
    return [
        ("conv", channels, 3, stride, channels),
        ("norm",),
        ("conv", filters, 1, 1, 1),
        ("norm",),
    ]


EXTRAS = {
    "mobile": Extra(
        (3, 64, 64),
        32,
        4,
        [
            *(("conv", 32, 3, 2, 1), ("norm",)),
            *_separable(32, 64, 1),
            *_separable(64, 128, 2),
            *_separable(128, 128, 1),
            *_separable(128, 256, 2),
            *_separable(256, 256, 1),
            *(("average",), ("flatten",)),
        ],
    ),
    "embedding": Extra(
        (1, 1, 32), 128, 30, [("embedding", 20_000, 64), ("flatten",), ("dense", 128)]
    ),
    "lenet": Extra(
        (3, 32, 32),
        50,
        20,
        [*[("conv", 20, 5, 1, 1), ("relu",), ("pool",)] * 2, ("flatten",), ("dense", 100)],
    ),
    "gru": Extra((1, 100, 12), 32, 10, [("gru", 96)]),
    "mlp_deep": Extra((1, 1, 100), 256, 50, [("dense", 200)] * 6),
}


def _properties(kind, *sizes):
    return {
        "conv": "type = conv2d | filters = {} | kernel_size = {} | stride = {} | groups = {}",
        "norm": "type = batch_normalization | activation = relu",
        "relu": "type = activation | activation = relu",
        "pool": "type = pooling2d | pooling = max | pool_size = 2 | stride = 2",
        "average": "type = pooling2d | pooling = global_average",
        "flatten": "type = flatten",
        "dense": "type = fully_connected | unit = {} | activation = relu",
        "embedding": "type = embedding | in_dim = {} | out_dim = {}",
        "gru": "type = gru | unit = {}",
    }[kind].format(*sizes) + (
        f" | padding = {sizes[1] // 2} | disable_bias = true" if kind == "conv" else ""
    )


def prepare(name: str, folder: Path) -> Path:
    """Write a workload's records and INI file."""
    shape, batch, steps, layers = EXTRAS[name]
    rng, size = np.random.default_rng(0), (batch * steps, math.prod(shape))
    inputs = (
        rng.integers(layers[0][1], size=size) if name == "embedding" else rng.standard_normal(size)
    )
    labels = np.eye(CLASSES)[rng.integers(CLASSES, size=len(inputs))]
    np.hstack([inputs, labels]).astype(np.float32).tofile(folder / f"{name}.dat")
    sections = {
        "Model": f"epochs = 3 | batch_size = {batch} | loss = cross",
        "Optimizer": "type = adam",
        "train_set": f"type = file | path = {name}.dat",
        "x": "type = input | input_shape = {}:{}:{}".format(*shape),
        **{f"{layer[0]}{n}": _properties(*layer) for n, layer in enumerate(layers)},
        "classes": f"type = fully_connected | unit = {CLASSES} | activation = softmax",
    }
    path = folder / f"{name}.ini"
    path.write_text("".join(f"[{section}]\n{text}\n" for section, text in sections.items()))
    return path


def torch_layers(name: str) -> list:
    from torch import nn

    class Indices(nn.Module):
        def forward(self, x):
            return x.long()

    class LastStep(nn.Module):
        def forward(self, result):
            return result[0][:, -1]

    makers = {
        "conv": lambda n, k, stride, groups: [
            nn.LazyConv2d(n, k, stride, k // 2, 1, groups, False)
        ],
        "norm": lambda: [nn.LazyBatchNorm2d(), nn.ReLU(True)],
        "relu": lambda: [nn.ReLU(True)],
        "pool": lambda: [nn.MaxPool2d(2)],
        "average": lambda: [nn.AdaptiveAvgPool2d(1)],
        "flatten": lambda: [nn.Flatten()],
        "dense": lambda n: [nn.LazyLinear(n), nn.ReLU(True)],
        "embedding": lambda rows, width: [Indices(), nn.Embedding(rows, width)],
        "gru": lambda n: [nn.GRU(EXTRAS[name].shape[-1], n, batch_first=True), LastStep()],
    }
    modules = [module for kind, *sizes in EXTRAS[name].layers for module in makers[kind](*sizes)]
    return [*modules, nn.LazyLinear(CLASSES)]


def torch_shape(name: str) -> tuple[int, ...]:
    return tuple(size for size in EXTRAS[name].shape if size > 1)
