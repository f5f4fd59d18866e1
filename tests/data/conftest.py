import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from nntrain.cli import main
from nntrain.config import Section
from nntrain.data import Dataset, Port, Signature, prepare


class Epoch(NamedTuple):
    inputs: list
    labels: list
    rows: np.ndarray

    @property
    def x(self):
        return self.inputs[0].reshape(len(self.rows), -1)

    @property
    def y(self):
        return self.labels[0].reshape(len(self.rows), -1)


class Bench:
    """Prepares a training set for a model's ports, as compiling a model does."""

    def __init__(self, x="auto", y="auto", *, cross=True, content=None, seed=0, **keys):
        self.dataset = Dataset(Section.of("train_set", **{"shuffle": False} | keys), content)
        if "auto" in (x, y):
            outline = Signature((Port("x", ()),), (Port("out", (), cross),))
            shapes, widths = self.dataset.infer_shapes(outline)
            x, y = shapes[0] if x == "auto" else x, widths[0] if y == "auto" else y
        inputs = x if isinstance(x, list) else [Port("x", x)]
        labels = y if isinstance(y, list) else [Port("out", (1, 1, y), cross)]
        self.signature = Signature(tuple(inputs), tuple(labels))
        self.feeds, self.learned = prepare({"train": self.dataset}, self.signature, seed)

    def read(self, feed="train", batch_size=4, dtype=np.float32, **options):
        feed = self.feeds[feed] if isinstance(feed, str) else feed
        ports = (*feed.signature.inputs, *feed.signature.labels)
        buffers = [np.full((batch_size, *port.shape), np.nan, dtype) for port in ports]
        split, parts, rows = len(feed.signature.inputs), [], []
        for batch in feed.batches(buffers[:split], buffers[split:], **options):
            parts.append([buffer[: batch.count].copy() for buffer in buffers])
            rows.append(batch.rows)
            for buffer in buffers:
                buffer.fill(np.nan)
        arrays = [np.concatenate(each) for each in zip(*parts)]
        return Epoch(arrays[:split], arrays[split:], np.concatenate(rows))


@pytest.fixture
def bench():
    return Bench


@pytest.fixture
def table():
    """Makes a `Bench` from the text of a CSV file, in which ` / ` stands for a line break."""

    def make(text, /, *ports, **keys):
        content = text if isinstance(text, bytes) else text.replace(" / ", "\n").encode()
        Path("t.csv").write_bytes(content)
        return Bench(*ports, **{"type": "csv", "path": "t.csv"} | keys)

    return make


@pytest.fixture
def run(capsys):
    def run(command, status=0):
        assert main(command.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


@pytest.fixture
def notes(caplog):
    caplog.set_level(logging.INFO, "nntrain")
    return caplog
