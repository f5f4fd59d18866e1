from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from nntrain.cli import main
from nntrain.data import sources
from nntrain.layers import layers
from nntrain.optim import optimizers, schedulers

LINE = """\
[Model]
epochs = 1
batch_size = 1
loss = mse

[Optimizer]
type = sgd

[LearningRateScheduler]
type = constant
learning_rate = 0.1

[train_set]
type = file
path = rows.dat

[x]
type = input
input_shape = 1:1:1

[out]
type = fully_connected
unit = 1
disable_bias = true
weight_initializer = zeros
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs `nntrain` with the words of a line."""

    def run(line, *more):
        capsys.readouterr()
        try:
            status = main([*line.split(), *map(str, more)])
        except SystemExit as end:
            status = end.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def line():
    """Writes the model y = w·x, where w starts at 0, with rows (x, y) and (old, new) edits."""

    def write(*edits, rows=((1, 1),), name="line.ini"):
        text = LINE
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        Path(name).write_text(text, encoding="utf-8")
        np.array(rows, "<f4").tofile("rows.dat")
        return name

    return write


@pytest.fixture
def own_registries(monkeypatch):
    """What the test registers is gone after it."""
    for registry in (layers, optimizers, schedulers, sources):
        monkeypatch.setattr(registry, "_classes", dict(registry))
