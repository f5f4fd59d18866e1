"""A model's sets: opening them, holding samples out, and learning from the training rows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from nntrain.config import Section, bind
from nntrain.data.feed import Feed, SampleFeed
from nntrain.data.labels import check_units
from nntrain.data.order import held_count, split_groups, split_stratified
from nntrain.data.ports import Array, Signature, chunks
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import Samples, Selection, Shapes
from nntrain.data.scaling import measure, natural_extent
from nntrain.data.source import Source, open_content, sources
from nntrain.data.stream import Stream, StreamFeed
from nntrain.errors import ConfigError, DataError, Problems, located, suggest, warn

_TRAINING_KEYS = ("standardize", "scale_labels", "validation_split")


class Dataset:
    """One set, as its section describes it. `content` is arrays or a generator's function."""

    def __init__(self, section: Section, content: object = None) -> None:
        self.section, self.content, self.origin = section, content, section.origin_of("path")
        self._opened: Samples | Stream | None = None
        if content is None:
            self.source = sources.create(section)
        else:
            self.source = bind(Source, section, "data from Python")
            with located(self.origin):
                open_content(content, self.source.classes)

    def check(self) -> None:
        """Raise if a file is missing, without reading any."""
        with Problems() as problems:
            for key, paths in self.source.files().items():
                for path in paths:
                    try:
                        path.stat()
                    except OSError as error:
                        hint = "correct the path, which starts at the INI file's folder"
                        if near := [each.name for each in path.parent.glob("*")][:1000]:
                            close = suggest(path.name, near)
                            hint = close if close.endswith("?") else hint
                        message = f"cannot read {path}: {error.strerror}; {hint}"
                        problems.add(DataError(message, self.section.origin_of(key)))

    def natural_shapes(self, categorical: bool | None = None) -> Shapes:
        """The inputs' shapes and the labels' widths. Only the loss tells classes from amounts."""
        samples = self._opened = self._open(None)
        with located(self.origin):
            if isinstance(samples, Stream):
                raise DataError("a generator does not tell its shapes; write them in place of auto")
            return samples.natural_shapes(self._split(samples)[0], categorical)

    def _open(self, signature: Signature | None) -> Samples | Stream:
        opened, self._opened = self._opened, None
        if opened:
            return opened
        self.check()
        with located(self.origin):
            if self.content is None:
                opened = self.source.open(signature)
            else:
                opened = open_content(self.content, self.source.classes)
            if isinstance(opened, Samples) and not opened.count:
                raise DataError("the data has no samples; add some, or leave the set out")
        return opened

    def _split(self, samples: Samples) -> tuple[Selection, Selection]:
        """The training rows, and the held-out ones."""
        count, share, seed = samples.count, self.source.validation_split, self.source.split_seed
        if not share:
            return range(count), range(0)
        with located(self.section.origin_of("validation_split")):
            if self.source.split_by == "latest":
                first = count - held_count(count, share)
                return range(first), range(first, count)
            strata, groups = samples.strata(), samples.groups()
            if groups is not None:
                held = split_groups(groups, strata, share, seed)
            else:
                strata = np.zeros(count, int) if strata is None else strata
                held = split_stratified(strata, share, seed)
        return np.flatnonzero(~held), np.flatnonzero(held)

    def _feeds(
        self, name: str, signature: Signature, seed: int, learned: Preprocessing | None
    ) -> dict[str, Feed]:
        samples, source, origin = self._open(signature), self.source, self.origin
        if isinstance(samples, Stream):
            return {name: self._stream_feed(samples, signature, learned)}
        rows, held = self._split(samples) if name == "train" else (range(samples.count), range(0))
        known = learned or samples.learn(rows, signature)
        _check_classes(known, signature)
        arrays = [*samples.inputs(signature, known), *samples.labels(signature, known)]
        if learned is None:
            sizes = [port.size for port in (*signature.inputs, *signature.labels)]
            known = self._with_scalings(
                known, signature, samples, lambda i: (arrays[i][r] for r in chunks(rows, sizes[i]))
            )
        order = seed if name == "train" and source.shuffle else None
        feeds: dict[str, Feed] = {
            name: SampleFeed(samples, rows, arrays, signature, known, origin, order)
        }
        if len(held):
            feeds["valid"] = SampleFeed(samples, held, arrays, signature, known, origin, None)
        return feeds

    def _stream_feed(
        self, stream: Stream, signature: Signature, learned: Preprocessing | None
    ) -> Feed:
        if self.source.validation_split:
            raise ConfigError(
                "validation_split cannot divide a generator; give a validation set instead",
                self.section.origin_of("validation_split"),
            )
        if learned is None:
            named = stream.learn()
            _check_classes(named, signature)
            learned = self._with_scalings(
                named, signature, None, lambda i: (b[i] for b in stream.blocks(signature, named))
            )
        return StreamFeed(stream, signature, learned, self.origin)

    def _with_scalings(
        self,
        known: Preprocessing,
        signature: Signature,
        samples: Samples | None,
        blocks: Callable[[int], Iterable[Array]],
    ) -> Preprocessing:
        """Add the means and deviations of `blocks`, the training values of each input and label."""
        inputs, labels, asked = [], [], self.source.standardize
        for i, port in enumerate(signature.inputs):
            coding = known.input_coding(i)
            if asked and not port.categorical:
                usual = samples.extent(port.shape) if samples else natural_extent(port.shape)
                scaling, _ = measure(blocks(i), port.shape, usual if asked is True else asked)
                coding = replace(coding, scaling=scaling)
            inputs.append(coding)
        for i, port in enumerate(signature.labels):
            coding = known.label_coding(i)
            if self.source.scale_labels and not (port.categorical or coding.classes):
                scaling, _ = measure(blocks(len(inputs) + i), port.shape, "column")
                coding = replace(coding, scaling=scaling)
            labels.append(coding)
        return replace(known, input_codings=tuple(inputs), label_codings=tuple(labels))


def _check_classes(learned: Preprocessing, signature: Signature) -> None:
    for i, port in enumerate(signature.labels):
        if classes := learned.classes(i):
            check_units(classes, port)


def prepare(
    datasets: Mapping[str, Dataset],
    signature: Signature,
    seed: int,
    preprocessing: Preprocessing | None = None,
) -> tuple[dict[str, Feed], Preprocessing]:
    """The feeds of the sets `train`, `valid` and `test`, and the preprocessing that they apply.

    Unless one is given, it is learned from the training rows, or else from the first set there is.
    """
    train, feeds = datasets.get("train"), dict[str, Feed]()
    if train and train.source.validation_split and "valid" in datasets:
        raise ConfigError(
            "there is a validation set and a validation_split; keep one of them",
            train.section.origin_of("validation_split"),
        )
    for name in sorted(datasets, key=["train", "valid", "test"].index):
        dataset = datasets[name]
        if train and dataset is not train:
            _warn_of_training_keys(dataset, train)
        with located(dataset.origin):
            if preprocessing:
                preprocessing.check(signature)
            feeds |= dataset._feeds(name, signature, seed, preprocessing)
        preprocessing = feeds[name].learned
    return feeds, preprocessing or Preprocessing()


def _warn_of_training_keys(dataset: Dataset, train: Dataset) -> None:
    for key in _TRAINING_KEYS:
        if key in dataset.section and getattr(dataset.source, key) != getattr(train.source, key):
            message = f"{key} is ignored here; set it in [train_set], which decides for all sets"
            warn(message, dataset.section.origin_of(key))
