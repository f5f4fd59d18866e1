"""Apply a trained model to a table, a folder or a file of new samples.

The samples are read as the training data was, and need no labels. The result is CSV: each sample's
file name or cells, the prediction, and each class's probability.

  nntrain predict runs/wine-1 new.csv
  nntrain predict pets.safetensors photos --output pets.csv
"""

import argparse
import io
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from nntrain import formats
from nntrain.api.model import learner_of
from nntrain.cli.options import add_model_arguments, open_model, untrained
from nntrain.data import Feed
from nntrain.data.predictions import PredictionWriter
from nntrain.data.raw_inputs import open_inputs
from nntrain.errors import ConfigError, StateError, note
from nntrain.graph import Array
from nntrain.training.engine import Engine, Mode
from nntrain.training.metrics import link_function


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "inputs",
        type=Path,
        nargs="+",
        metavar="INPUT",
        help="tables, pictures, WAV files, folders of those, .npy, .npz, IDX or raw records",
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="a .csv file; or for the raw outputs .npy, and .npz where there are several",
    )
    parser.add_argument("--encoding", help="a table's encoding, if it is not UTF-8")
    parser.add_argument("--decimal", choices=["point", "comma"], help="a table's decimal mark")


def run(options: argparse.Namespace) -> None:
    model, output = open_model(options), options.output
    if message := untrained(model):
        raise StateError(message)
    learner = learner_of(model)
    engine = learner.engine
    if output:
        _check_output(output, options.inputs, len(engine.network.trace.outputs))
    keys = {key: value for key in ("encoding", "decimal") if (value := getattr(options, key))}
    signature, learned = engine.network.signature, learner.preprocessing
    feeds = [open_inputs(path, signature, learned, **keys) for path in options.inputs]
    if not output:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        _write_table(sys.stdout, engine, feeds)
        return
    with formats.replacing(output) as path:
        if output.suffix.lower() == ".csv":
            with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                _write_table(file, engine, feeds)
        else:
            _write_arrays(path, output.suffix.lower(), engine, feeds)
    count = sum(feed.count or 0 for feed in feeds)
    note(f"wrote {count} prediction{'s' * (count != 1)} to {output}")


def _check_output(output: Path, sources: Sequence[Path], outputs: int) -> None:
    suffixes = (".csv", ".npz") if outputs > 1 else (".csv", ".npy", ".npz")
    if output.suffix.lower() not in suffixes:
        raise ConfigError(f"for this model, --output must end in {' or '.join(suffixes)}")
    for source in sources:
        if output.exists() and source.exists() and output.samefile(source):
            raise ConfigError(f"--output would replace the input {source}; choose another name")
    formats.check_writable(output)


def _predictions(engine: Engine, feed: Feed) -> Iterator[tuple[Array, list[Array]]]:
    """For each batch, its rows and its outputs in the original units."""
    runner = engine.runner(Mode.PREDICT)
    with engine.running():
        for batch in feed.batches(runner.inputs, ()):
            runner.run(batch)
            yield (
                batch.rows,
                feed.learned.outputs([y[: batch.count].copy() for y in runner.outputs]),
            )


def _write_table(file: TextIO, engine: Engine, feeds: Sequence[Feed]) -> None:
    network = engine.network
    writer = PredictionWriter(file, network.signature, feeds[0].learned)
    squashes = [link_function(network, port) for port in network.signature.labels]
    for feed in feeds:
        for rows, outputs in _predictions(engine, feed):
            for index, (squash, y) in enumerate(zip(squashes, outputs)):
                outputs[index] = squash(y)
            writer.add(feed.captions(rows), outputs)


def _write_arrays(path: Path, suffix: str, engine: Engine, feeds: Sequence[Feed]) -> None:
    batches = [outputs for feed in feeds for _, outputs in _predictions(engine, feed)]
    arrays = [np.concatenate(parts) for parts in zip(*batches)]
    with path.open("wb") as file:
        if suffix == ".npy":
            np.save(file, arrays[0])
        else:
            named: dict[str, Any] = dict(zip(engine.network.trace.outputs, arrays))
            np.savez(file, **named)
