"""An opened source: samples that can be read in any order."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nntrain.data.decoder import Decoder
from nntrain.data.files import FileArray
from nntrain.data.labels import strata_of
from nntrain.data.ports import (
    Array,
    Port,
    Rows,
    Shape,
    Signature,
    as_sample_shape,
    by_port,
    check_finite,
    chunks,
    fits,
    format_shape,
    is_array_tuple,
    shape_error,
    to_array,
)
from nntrain.data.preprocessing import Coding, Preprocessing, label_items
from nntrain.data.scaling import Granularity, default_granularity
from nntrain.data.splitting import Split
from nntrain.errors import DataError

Fill = Callable[[Array], None]
Shapes = tuple[tuple[Shape, ...], tuple[int, ...]]
Selection = Array | range


class ClassCodes(NamedTuple):
    """Sample i has the class `names[codes[i]]`."""

    codes: Array
    names: list[str]


class Samples:
    """The raw samples of one set."""

    count: int
    decoder_type: ClassVar[type[Decoder] | None] = None
    """The type of decoder that is needed to read these samples, if any."""

    def reads_with(self, decoder: Decoder | None) -> bool:
        """Whether a decoder that was fitted on other data suits these samples."""
        return not self.decoder_type or isinstance(decoder, self.decoder_type)

    def infer_shapes(self, rows: Selection, unsized: Signature) -> Shapes:
        """The input shapes and label widths, given the training `rows`."""
        raise NotImplementedError

    def numeric_positions(self, rows: Selection, unsized: Signature) -> list[Array]:
        """Where each input has numbers, as opposed to the marks of a table's categories."""
        return [np.arange(shape[-1]) for shape in self.infer_shapes(rows, unsized)[0]]

    def fit(self, rows: Selection, signature: Signature) -> Preprocessing:
        """Fit the preprocessing on the training `rows`. `Dataset` adds missing scalings later."""
        return Preprocessing()

    def adopt(self, given: Preprocessing, own: Preprocessing) -> Preprocessing:
        """Add these samples' `own` decoder and classes to what was fitted on other data."""
        labels = tuple(
            replace(given.label_coding(i), classes=given.classes(i) or own.classes(i))
            for i in range(max(len(given.label_codings), len(own.label_codings)))
        )
        return replace(given, label_codings=labels, decoder=own.decoder)

    def inputs(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        """The unscaled values of each input."""
        raise NotImplementedError

    def labels(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        """The unscaled, dense values of each label."""
        raise NotImplementedError

    def strata(self) -> Array | None:
        """Each sample's class number for a stratified split, or None if there are no classes."""
        return None

    def class_codes(self) -> ClassCodes | None:
        """Each sample's class, whatever classes the model has, or None if there are no labels."""
        return None

    def have_any(self, chosen: Sequence[str]) -> Array:
        """A mask of the samples that show one of the `chosen` classes."""
        classes = self.class_codes()
        assert classes
        return np.isin(classes.names, chosen)[classes.codes]

    def groups(self) -> Array | None:
        """Each sample's group, such as its speaker, if a split is to keep groups whole."""
        return None

    def split(self, split: Split) -> tuple[Selection, Selection]:
        """The training rows, and the held-out ones."""
        if split.by == "latest":
            return split.latest_rows(self.count)
        strata, groups = self.strata(), self.groups()
        if groups is not None:
            held = split.grouped(groups, strata)
        else:
            held = split.stratified(np.zeros(self.count, int) if strata is None else strata)
        return np.flatnonzero(~held), np.flatnonzero(held)

    def granularity(self, shape: Shape) -> Granularity:
        """What `standardize = true` means here."""
        return default_granularity(shape)

    def direct_reader(self, buffers: Sequence[Array]) -> AbstractContextManager[Fill | None]:
        """A faster way to put raw rows into the inputs' and labels' buffers, if there is one."""
        return nullcontext()

    def verify(self, arrays: Sequence[Rows], rows: Selection) -> None:
        """Check the samples that were not read when the source was opened."""

    def input_checksum(self, array: Rows, rows: Selection) -> int:
        """A checksum of these rows of an input."""
        return checksum(array, rows)

    def describe(self, row: int) -> str:
        return str(row)

    def captions(self, rows: Array) -> tuple[list[str], list[list[str]]] | None:
        """See `Feed.captions`. None stands for the samples' numbers."""
        return None


class ArraySamples(Samples):
    """Samples in arrays. Each of `x` and `y` is an array, or a tuple or dict of arrays."""

    def __init__(
        self,
        x: Any,
        y: Any,
        classes: tuple[str, ...] = (),
        *,
        images: bool = False,
        numbered: bool = False,
    ) -> None:
        """`numbered` says that the labels are class numbers, whatever the loss."""
        self._x = _arrays(x, "the input")
        self._y = None if y is None else _arrays(y, "the label", text=True)
        self._classes, self._images, self._numbered = classes, images, numbered
        counts = [array.shape[0] for array in (*_as_list(self._x), *_as_list(self._y))]
        if len(set(counts)) != 1:
            raise DataError(
                f"the inputs and labels have {', '.join(map(str, counts))} samples; give as many "
                "of each, along the first axis"
            )
        self.count = counts[0]

    def infer_shapes(self, rows: Selection, unsized: Signature) -> Shapes:
        inputs, labels = by_port(self._x, unsized.inputs, "input"), label_items(self._y, unsized)
        shapes = tuple(as_sample_shape(array.shape[1:]) for array in inputs)
        return shapes, tuple(self._width(y, rows, port) for y, port in zip(labels, unsized.labels))

    def _width(self, labels: Rows, rows: Selection, port: Port) -> int:
        if math.prod(labels.shape[1:]) > 1:
            return labels.shape[-1]
        values = labels[np.arange(self.count)]
        if classes := self._classes_of(values, rows):
            return len(classes)
        check_finite(values, "the label")
        whole = values.min() >= 0 and (values == np.floor(values)).all()
        return (
            max(2, int(values.max()) + 1) if whole and (port.categorical or self._numbered) else 1
        )

    def _classes_of(self, labels: Rows, rows: Selection) -> tuple[str, ...] | None:
        if self._classes and labels.shape[1:] == _as_list(self._y)[0].shape[1:]:
            return self._classes
        if isinstance(labels, np.ndarray) and labels.dtype.kind == "U":
            return tuple(np.unique(labels[rows]).tolist())
        return None

    def fit(self, rows: Selection, signature: Signature) -> Preprocessing:
        labels = label_items(self._y, signature)
        return Preprocessing((), tuple(Coding(classes=self._classes_of(y, rows)) for y in labels))

    def inputs(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        arrays = by_port(self._x, signature.inputs, "input")
        for array, port in zip(arrays, signature.inputs):
            if not fits(array.shape[1:], port.shape):
                natural = format_shape(as_sample_shape(array.shape[1:]))
                hint = f"set its input_shape = {natural}, or reshape the data"
                raise shape_error(array.shape, port, hint)
            check_finite(array, f"the input {port.name!r}")
        return arrays

    def labels(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        return [
            learned.dense(i, array, port, numbered=self._numbered)
            for i, (array, port) in enumerate(
                zip(label_items(self._y, signature), signature.labels)
            )
        ]

    def strata(self) -> Array | None:
        return None if self._y is None else strata_of(_as_list(self._y)[0])

    def class_codes(self) -> ClassCodes | None:
        if self._y is None:
            return None
        values = _as_list(self._y)[0][np.arange(self.count)].reshape(self.count, -1)
        if values.shape[1] > 1 and self.strata() is None:
            raise DataError("the labels must be one class for each sample, as a name or a number")
        labels = values.argmax(1) if values.shape[1] > 1 else values[:, 0]
        distinct, codes = np.unique(labels, return_inverse=True)
        names = [x if isinstance(x, str) else f"{x:.15g}" for x in distinct.tolist()]
        stated = {str(number): name for number, name in enumerate(self._classes)}
        return ClassCodes(codes, [stated.get(name, name) for name in names])

    def granularity(self, shape: Shape) -> Granularity:
        return "channel" if self._images and shape[0] < 5 else default_granularity(shape)


def checksum(array: Rows, rows: Selection) -> int:
    """A checksum of all rows of an array in memory, or of evenly spaced rows of any other."""
    size, crc = math.prod(array.shape[1:]), 0
    limit = len(rows) if isinstance(array, np.ndarray) else min(1 << 16, (1 << 24) // size + 1)
    for piece in chunks(rows[:: -(-len(rows) // limit)], size):
        crc = zlib.crc32(array[piece].tobytes(), crc)
    return crc


def _arrays(given: Any, what: str, *, text: bool = False) -> Any:
    def convert(item: object) -> Rows:
        array = item if isinstance(item, FileArray) else to_array(item, what, text=text)
        if not array.shape:
            raise DataError(f"{what} is a single value; give an array with a row for each sample")
        return array

    if isinstance(given, Mapping):
        return {name: convert(item) for name, item in given.items()}
    if is_array_tuple(given):
        return tuple(map(convert, given))
    return convert(given)


def _as_list(side: Any) -> list[Rows]:
    if isinstance(side, dict):
        return list(side.values())
    return [] if side is None else list(side) if isinstance(side, tuple) else [side]
