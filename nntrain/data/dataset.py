"""Opening a model's data sets, splitting off validation, and fitting the preprocessing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from nntrain.config import PropertyError, Section, bind
from nntrain.data.augment import Augmentation, Subject
from nntrain.data.content import open_python, source_type
from nntrain.data.feed import Feed, SampleFeed
from nntrain.data.labels import check_units
from nntrain.data.outliers import warn_of_outlier
from nntrain.data.ports import Array, Rows, Shape, Signature, chunks, is_frame
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import Samples, Selection, Shapes
from nntrain.data.scaling import Granularity, default_granularity, fit_scaling
from nntrain.data.source import sources, values_of
from nntrain.data.splitting import Split
from nntrain.data.stream import Stream, StreamFeed
from nntrain.data.tasks import split_classes, task_of
from nntrain.data.varied import Varied
from nntrain.errors import ConfigError, DataError, Problems, located, suggest, warn

_TRAINING_KEYS = ("standardize", "scale_labels", "validation_split", "validation_fold")
_AUGMENTATION_KEYS = (
    "gain", "noise", "mixup", "flip", "shift", "crop", "rotate", "brightness", "contrast",
    "saturation", "erase", "background", "snr", "mask_frames", "mask_bands",
)  # fmt: skip


class Dataset:
    """One set, as its section describes it. `content` is data from Python."""

    def __init__(self, section: Section, content: object = None) -> None:
        self.section, self.content, self.origin = section, content, section.origin_of("path")
        self._opened: Samples | Stream | None = None
        if content is None:
            self.source = sources.create(section)
        else:
            self.source = bind(source_type(content), section, "data from Python")
            with located(self.origin):  # This checks the content, but for a frame's columns.
                if not is_frame(content):
                    open_python(content, self.source, Signature((), ()), None)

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

    def infer_shapes(self, unsized: Signature) -> Shapes:
        """The input shapes and label widths that the data has, which replace `auto` in a model."""
        with self._training_rows(unsized) as (samples, rows):
            return task_of(self.source, unsized).infer_shapes(samples, rows)

    def numeric_positions(self, unsized: Signature) -> list[Array]:
        """Where each input has numbers, which replaces `columns = auto` in a model."""
        with self._training_rows(unsized) as (samples, rows):
            return samples.numeric_positions(rows, unsized)

    @contextmanager
    def _training_rows(self, unsized: Signature) -> Iterator[tuple[Samples, Selection]]:
        samples = self._opened = self._open(unsized, None)
        with located(self.origin):
            if isinstance(samples, Stream):
                raise DataError("a generator's shapes are unknown; write them in place of auto")
            yield samples, self._split(samples)[0]

    def _open(self, signature: Signature, learned: Preprocessing | None) -> Samples | Stream:
        opened, self._opened = self._opened, None
        if opened and not (learned and learned.decoder):
            return opened
        self.check()
        with located(self.origin):
            signature = task_of(self.source, signature).read
            if self.content is None:
                opened = self.source.open(signature, learned)
            else:
                opened = open_python(self.content, self.source, signature, learned)
            if isinstance(opened, Samples) and not opened.count:
                raise DataError("the data has no samples; add some, or leave the set out")
        return opened

    @property
    def split_key(self) -> str | None:
        """The key that holds samples out for validation, if any does."""
        keys = ("validation_fold", "validation_split")
        return next((key for key in keys if getattr(self.source, key)), None)

    def _split(self, samples: Samples) -> tuple[Selection, Selection]:
        source = self.source
        if not self.split_key:
            return range(samples.count), range(0)
        split = Split(
            source.validation_split, source.validation_fold, source.split_by, source.split_seed
        )
        with located(self.section.origin_of(self.split_key)):
            return split_classes(samples, split) if split.by == "classes" else samples.split(split)

    def feeds(
        self,
        name: str,
        signature: Signature,
        seed: int,
        learned: Preprocessing | None,
        backbone: Preprocessing,
    ) -> dict[str, Feed]:
        samples = self._open(signature, learned or backbone)
        if isinstance(samples, Stream):
            return {name: self._stream_feed(samples, signature, learned, backbone)}
        task, whole = task_of(self.source, signature), (range(samples.count), range(0))
        rows, held = task.split(samples, *self._split(samples)) if name == "train" else whole
        known = learned or task.fit(samples, rows).inheriting(backbone)
        if not samples.reads_with(known.decoder):
            known = samples.adopt(known, task.fit(samples, rows))
        _check_classes(known, signature)
        inputs, labels = samples.inputs(signature, known), task.labels(samples, known)
        arrays, sampler = [*inputs, *labels], task.sampler(labels)

        def blocks(index: int) -> Iterable[Array]:
            size = (*signature.inputs, *signature.labels)[index].size
            return (arrays[index][chunk] for chunk in chunks(rows, size))

        if learned is None:
            known = self._with_scalings(known, signature, blocks, samples.granularity)
            self._review(arrays, rows, signature, known)
        depth = self.source.buffer_size
        feed = partial(
            SampleFeed, signature, known, self.origin, samples, arrays, depth, sampler=sampler
        )
        if name != "train":
            return {name: feed(rows)}
        augmentation = self._augmentation(Subject(signature, known, arrays))
        train = feed(rows, seed % 2**64, self.source.shuffle, augmentation)
        return {"train": train, "valid": feed(held)} if len(held) else {"train": train}

    def _review(
        self, arrays: Sequence[Rows], rows: Selection, signature: Signature, fitted: Preprocessing
    ) -> None:
        if fitted.decoder and fitted.decoder.kind != "csv":
            return  # Pictures and sounds are bounded, and slow to read.
        codings = fitted.input_codings + fitted.label_codings
        for array, port, coding in zip(arrays, signature.inputs + signature.labels, codings):
            if coding.scaling:
                warn_of_outlier(array, rows, coding.scaling, port, self.origin)

    def _augmentation(self, subject: Subject) -> Augmentation | None:
        if not isinstance(self.source, Varied):
            return None
        try:
            return self.source.augmentation(subject, self.section.origin)
        except PropertyError as error:
            raise ConfigError(error.message, self.section.origin_of(error.key)) from None

    def _stream_feed(
        self,
        stream: Stream,
        signature: Signature,
        learned: Preprocessing | None,
        backbone: Preprocessing,
    ) -> Feed:
        if key := self.split_key:
            raise ConfigError(
                f"{key} cannot divide a generator; give a validation set instead",
                self.section.origin_of(key),
            )
        if learned is None:
            named = stream.fit().inheriting(backbone)
            _check_classes(named, signature)
            learned = self._with_scalings(
                named, signature, lambda i: (b[i] for b in stream.blocks(signature, named))
            )
        return StreamFeed(signature, learned, self.origin, stream)

    def _with_scalings(
        self,
        known: Preprocessing,
        signature: Signature,
        blocks: Callable[[int], Iterable[Array]],
        default: Callable[[Shape], Granularity] = default_granularity,
    ) -> Preprocessing:
        """Fit the scalings that the keys ask for. `blocks(i)` yields port i's training values."""
        inputs, labels, asked = [], [], self.source.standardize
        for i, port in enumerate(signature.inputs):
            coding = known.input_coding(i)
            if asked and not (port.categorical or port.bounded or coding.scaling):
                granularity = default(port.shape) if asked is True else asked
                coding = replace(coding, scaling=fit_scaling(blocks(i), port.shape, granularity)[0])
            inputs.append(coding)
        for i, port in enumerate(signature.labels):
            coding = known.label_coding(i)
            if self.source.scale_labels and not (
                port.categorical or coding.classes or coding.scaling
            ):
                scaling, _ = fit_scaling(blocks(len(inputs) + i), port.shape, "column")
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
    *,
    inherited: Preprocessing | None = None,
) -> tuple[dict[str, Feed], Preprocessing]:
    """The feeds of the sets `train`, `valid` and `test`, and the preprocessing that they apply.

    Unless `preprocessing` is given, it is fitted on the training rows, or else on the first set.
    What is `inherited` from a trained backbone is kept, and only the rest is fitted.
    """
    backbone = inherited or Preprocessing()
    if any(coding.classes or coding.scaling for coding in backbone.label_codings):
        preprocessing = preprocessing or backbone
    train, feeds = datasets.get("train"), dict[str, Feed]()
    if train and (key := train.split_key) and "valid" in datasets:
        raise ConfigError(
            f"there is a validation set and a {key}; keep one of them",
            train.section.origin_of(key),
        )
    for name in sorted(datasets, key=["train", "valid", "test"].index):
        dataset = datasets[name]
        if train and dataset is not train:
            _warn_of_training_keys(dataset, train)
        with located(dataset.origin):
            (preprocessing or backbone).check(signature)
            feeds |= dataset.feeds(name, signature, seed, preprocessing, backbone.for_new_labels())
        # The first set decides. A later set of another type may add a decoder, for itself only.
        preprocessing = next(iter(feeds.values())).learned
    return feeds, preprocessing or Preprocessing()


def _warn_of_training_keys(dataset: Dataset, train: Dataset) -> None:
    given, used = values_of(dataset.source), values_of(train.source)
    for key in _TRAINING_KEYS + _AUGMENTATION_KEYS * isinstance(dataset.source, Varied):
        if key in dataset.section and given[key] != used.get(key):
            warn(f"{key} is ignored here; set it in [train_set]", dataset.section.origin_of(key))
