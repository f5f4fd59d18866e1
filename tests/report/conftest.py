from pathlib import Path

import numpy as np
import pytest

from nntrain.cli import main

HEAD = """\
[Model]
epochs = 4
batch_size = 16
loss = cross
[Optimizer]
type = adam
learning_rate = 0.01
[train_set]
type = csv
path = flowers.csv
label = kind
validation_split = 0.25
[x]
type = input
input_shape = 1:1:4
"""
HIDDEN = "[hidden]\ntype = fully_connected\nunit = 8\nactivation = relu\n"
OUT = "[out]\ntype = fully_connected\nunit = 3\nactivation = softmax\n"
BLOCK = """\
[wide{n}]
type = fully_connected
input_layers = {before}
unit = 16
activation = relu
[narrow{n}]
type = fully_connected
unit = 8
weight_initializer = zeros
[sum{n}]
type = addition
input_layers = {before}, narrow{n}
"""


@pytest.fixture
def classes():
    return ["$\\rose$ & co", "<script>", "</td><img src=x onerror=document.title=1>"]


@pytest.fixture
def small(classes, rng):
    """Three layers, and a table whose classes overlap, so that there are mistakes."""
    kinds = np.arange(160) % 3
    points = rng.standard_normal((160, 4)) + 1.5 * np.eye(4)[kinds]
    rows = (",".join([*map(str, x.round(3)), classes[kind]]) for x, kind in zip(points, kinds))
    Path("flowers.csv").write_text("\n".join(["a,b,c,d,kind", *rows]))
    Path("small.ini").write_text(HEAD + HIDDEN + OUT)
    return Path("small.ini")


@pytest.fixture
def deep(small):
    """A hundred layers, with skip connections."""
    blocks = [BLOCK.format(n=n, before=f"sum{n - 1}" if n else "hidden") for n in range(32)]
    drop = "[drop]\ntype = dropout\ndropout_rate = 0.1\n"
    Path("deep.ini").write_text(HEAD + HIDDEN + "".join(blocks) + drop + OUT)
    return Path("deep.ini")


@pytest.fixture
def cli(capsys):
    """Run a command, check its exit status, and give its `out` and `err`."""

    def run(*arguments, status=0):
        found = main(list(map(str, arguments)))
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return run
