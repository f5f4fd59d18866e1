"""Predicting for the samples in files, and writing the results as CSV or as arrays."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from nntrain import formats
from nntrain.data import Feed, Preprocessing, Signature
from nntrain.data.predictions import PredictionWriter
from nntrain.data.raw_inputs import kind_of, open_inputs
from nntrain.data.subset import read_inputs
from nntrain.errors import ConfigError
from nntrain.graph import Array, Role
from nntrain.training.engine import Engine, Mode
from nntrain.training.learner import Learner
from nntrain.training.metrics import link_function


def predict_files(
    learner: Learner, inputs: Sequence[Path], output: Path | TextIO, **table_keys: str
) -> int:
    """Write the predictions to a file, or as CSV to a stream, and return their number."""
    engine, decoder = learner.engine, learner.preprocessing.decoder
    as_masks = decoder and decoder.mask_values
    if as_masks and isinstance(output, Path) and (output.is_dir() or not output.suffix):
        return _write_masks(learner, inputs, output)
    if isinstance(output, Path):
        _check_output(output, inputs, len(engine.network.trace.outputs))
    feeds = [_open(learner, path, table_keys) for path in inputs]
    if not isinstance(output, Path):
        _write_table(output, engine, feeds)
    elif (suffix := output.suffix.lower()) == ".csv":
        with (
            formats.replacing(output) as path,
            path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            _write_table(file, engine, feeds)
    else:
        with formats.replacing(output) as path:
            _write_arrays(path, suffix, engine, feeds)
    return sum(feed.count or 0 for feed in feeds)


def _open(learner: Learner, path: Path, table_keys: dict[str, str]) -> Feed:
    def read(signature: Signature, learned: Preprocessing) -> Feed:
        return open_inputs(path, signature, learned, **table_keys)

    network = learner.network
    if kind_of(path) == "file":  # Records do not tell which inputs they hold.
        return read(network.signature, learner.preprocessing)
    return read_inputs(read, network.signature, learner.preprocessing, network.needed_inputs)[1]


def _check_output(output: Path, sources: Sequence[Path], outputs: int) -> None:
    suffixes = (".csv", ".npz") if outputs > 1 else (".csv", ".npy", ".npz")
    if output.suffix.lower() not in suffixes:
        raise ConfigError(f"for this model, --output must end in {' or '.join(suffixes)}")
    for source in sources:
        if output.exists() and source.exists() and output.samefile(source):
            raise ConfigError(f"--output would replace the input {source}; choose another name")
    formats.check_writable(output)


def _predictions(engine: Engine, feed: Feed) -> Iterator[tuple[Array, list[Array]]]:
    """Yield each batch's rows, and its outputs in the labels' original units."""
    runner = engine.runner(Mode.PREDICT)
    buffers = [runner.named(Role.DATA)[port.name] for port in feed.signature.inputs]
    with engine.running():
        for batch in feed.batches(buffers, ()):
            runner.run(batch)
            outputs = [y[: batch.count].copy() for y in runner.outputs]
            yield batch.rows, feed.learned.outputs(outputs)


def _write_table(file: TextIO, engine: Engine, feeds: Sequence[Feed]) -> None:
    network = engine.network
    writer = PredictionWriter(file, network.signature, feeds[0].learned)
    links = [
        np.asarray if port.task or port.quantiles else link_function(network, port)
        for port in network.signature.labels
    ]
    for feed in feeds:
        for rows, outputs in _predictions(engine, feed):
            for index, (link, y) in enumerate(zip(links, outputs)):
                outputs[index] = link(y)
            writer.add(feed.captions(rows), outputs)


def _write_masks(learner: Learner, inputs: Sequence[Path], folder: Path) -> int:
    """Write a PNG for each picture, at the place in `folder` that the picture has in its own."""
    from nntrain.data import images, masks

    feeds, pictures = [_open(learner, path, {}) for path in inputs], dict[Path, Path]()
    for root, feed in zip(inputs, feeds):
        if kind_of(root) != "images":
            raise ConfigError(f"masks are for pictures, not for {root}; end --output in .npy")
        for picture in map(Path, map(feed.describe, range(feed.count or 0))):
            mask = folder / picture.relative_to(root if root.is_dir() else root.parent)
            if (
                other := pictures.setdefault(mask := mask.with_suffix(".png"), picture)
            ) is not picture:
                raise ConfigError(f"{other} and {picture} would share {mask}; rename one")
            if mask.exists() and not masks.is_predicted(mask):
                raise ConfigError(f"--output would replace {mask}; choose another folder")
    decoder, network = learner.preprocessing.decoder, learner.network
    assert isinstance(decoder, images.ImageDecoder)
    link = (
        link_function(network, network.signature.labels[0])
        if network.signature.labels
        else np.asarray
    )
    scores = (
        y for feed in feeds for _, ys in _predictions(learner.engine, feed) for y in link(ys[0])
    )
    for (mask, picture), each in zip(pictures.items(), scores, strict=True):
        with formats.replacing(mask) as path:
            masks.save_mask(path, decoder, picture, each)
    return len(pictures)


def _write_arrays(path: Path, suffix: str, engine: Engine, feeds: Sequence[Feed]) -> None:
    batches = [outputs for feed in feeds for _, outputs in _predictions(engine, feed)]
    arrays = [np.concatenate(parts) for parts in zip(*batches)]
    with path.open("wb") as file:
        if suffix == ".npy":
            np.save(file, arrays[0])
        else:
            named: dict[str, Any] = dict(zip(engine.network.trace.outputs, arrays))
            np.savez(file, **named)
