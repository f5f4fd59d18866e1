"""Preprocessing is fitted on the training data, saved with the model, and applied to all data."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeGuard

import numpy as np

from nntrain.data.decoder import Decoder, restore_decoder
from nntrain.data.labels import as_names, dense_labels
from nntrain.data.ports import (
    Array,
    Port,
    Rows,
    Signature,
    as_samples,
    by_port,
    check_finite,
    fits,
    to_array,
)
from nntrain.data.scaling import Scaling, write_scaled
from nntrain.errors import DataError, FormatError

VERSION = 2
"""Version 2 added fields to the layout of tables. Their defaults mean what version 1 did."""


@dataclass(frozen=True)
class Coding:
    """The scaling and the class names of one input or label."""

    scaling: Scaling | None = None
    classes: tuple[str, ...] | None = None


_AS_IT_IS = Coding()


@dataclass(frozen=True)
class Preprocessing:
    """Converts raw samples to a model's inputs, and its outputs back to the original units."""

    input_codings: tuple[Coding, ...] = ()
    label_codings: tuple[Coding, ...] = ()
    decoder: Decoder | None = None
    """How rows of a table, pictures or sounds become numbers, before those are scaled."""

    def input_coding(self, index: int) -> Coding:
        return self.input_codings[index] if index < len(self.input_codings) else _AS_IT_IS

    def label_coding(self, index: int) -> Coding:
        return self.label_codings[index] if index < len(self.label_codings) else _AS_IT_IS

    def classes(self, label_index: int = 0) -> tuple[str, ...] | None:
        """The names of an output's classes. A single unit gives the second one's probability."""
        return self.label_coding(label_index).classes

    def for_new_labels(self) -> Self:
        """A copy without the labels' scalings, classes and columns."""
        decoder = self.decoder.with_labels_of(None) if self.decoder else None
        return replace(self, label_codings=(), decoder=decoder)

    def inheriting(self, backbone: "Preprocessing") -> Self:
        """A copy that takes the inputs' decoder and scalings from `backbone`, where it has them."""
        count = max(len(self.input_codings), len(backbone.input_codings))
        inputs = tuple(
            (backbone if backbone.input_coding(i).scaling else self).input_coding(i)
            for i in range(count)
        )
        decoder = self.decoder
        if backbone.decoder and type(backbone.decoder) is type(decoder):
            decoder = backbone.decoder.with_labels_of(decoder)
        return replace(self, input_codings=inputs, decoder=decoder)

    def check(self, signature: Signature) -> None:
        """Refuse a model whose shapes do not fit the stored means."""
        for ports, codings in (
            (signature.inputs, self.input_codings),
            (signature.labels, self.label_codings),
        ):
            for port, coding in zip(ports, codings):
                shape = coding.scaling.mean.shape if coding.scaling else ()
                if len(shape) > len(port.shape) or any(
                    size not in (1, wanted) for size, wanted in zip(shape[::-1], port.shape[::-1])
                ):
                    raise DataError(
                        f"the saved means have the shape {shape}, which does not fit {port}; "
                        "keep the shape that the model was trained with"
                    )

    def inputs(self, x: object, signature: Signature) -> list[Array]:
        """Decode and scale raw samples from Python, to an array (n, *shape) for each input."""
        self.check(signature)
        decoded = self.decoder.decode(x, signature) if self.decoder else None
        arrays = decoded or raw_inputs(x, signature)
        return [_scaled(array, self.input_coding(i)) for i, array in enumerate(arrays)]

    def leaves_alone(self, x: object, signature: Signature) -> TypeGuard[Array]:
        """Whether `x` is valid samples of the only input, which need no conversion.

        `inputs` would say the same, but takes longer than a small model's prediction.
        """
        port, *others = signature.inputs
        return (
            not (others or self.decoder or self.input_coding(0).scaling)
            and type(x) is np.ndarray
            and (x.shape[1:] == port.shape or x.shape[1:] == (port.size,))
            and (x.dtype.kind in "iu" or (x.dtype == np.float32 and _sums_finitely(x)))
        )

    def labels(self, y: object, signature: Signature, count: int) -> list[Array]:
        """The raw labels of `count` samples, as a dense array (count, *shape) for each output."""
        self.check(signature)
        arrays = self.raw_labels(y, signature, count)
        return [_scaled(array, self.label_coding(i)) for i, array in enumerate(arrays)]

    def raw_labels(self, y: object, signature: Signature, count: int) -> list[Array]:
        """As `labels`, but in the original units."""
        arrays = []
        for i, (given, port) in enumerate(zip(label_items(y, signature), signature.labels)):
            dense = self.dense(i, label_rows(given, port, count), port)
            arrays.append(dense[np.arange(count)].reshape(count, *port.shape))
        return arrays

    def dense(self, index: int, values: Rows, port: Port, *, numbered: bool = False) -> Rows:
        """Check labels and expand them to the port's shape, without scaling them."""
        classes = self.classes(index)
        # If a table's classes are named 3 to 9, the label 5 is a name and not a position.
        if self.decoder and classes and math.prod(values.shape[1:]) == 1:
            values = as_names(values[np.arange(values.shape[0])], classes)
        return dense_labels(values, port, classes, numbered=numbered)

    def outputs(self, arrays: Sequence[Array]) -> list[Array]:
        """A model's outputs, or its labels, in the original units, which may need float64."""
        results = list(arrays)
        for i, (y, coding) in enumerate(zip(arrays, self.label_codings)):
            if coding.scaling:
                wide = coding.scaling.needs_float64
                results[i] = coding.scaling.undo(y.astype(np.float64) if wide else y)
        return results

    def to_json(self) -> str:
        stored = {
            "version": VERSION,
            "inputs": [_store(coding) for coding in self.input_codings],
            "labels": [_store(coding) for coding in self.label_codings],
            "decoder": self.decoder.store() if self.decoder else None,
        }
        return json.dumps(stored, allow_nan=False, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            stored = json.loads(text)
            if stored["version"] not in range(1, VERSION + 1):
                raise FormatError(
                    f"its preprocessing has version {stored['version']!r}, and this nntrain reads "
                    f"up to version {VERSION}; upgrade nntrain"
                )
            inputs, labels = (tuple(map(_restore, stored[side])) for side in ("inputs", "labels"))
            decoder = stored.get("decoder")
            return cls(inputs, labels, None if decoder is None else restore_decoder(decoder))
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            message = f"its preprocessing is corrupt ({error!r}); use another copy of the file"
            raise FormatError(message) from None


def raw_inputs(x: object, signature: Signature) -> list[Array]:
    arrays = list(map(as_samples, by_port(x, signature.inputs, "input"), signature.inputs))
    if len(counts := {len(array) for array in arrays}) > 1:
        raise DataError(f"the inputs have {sorted(counts)} samples; give as many of each")
    for array, port in zip(arrays, signature.inputs):
        check_finite(array, f"the input {port.name!r}")
    return arrays


def label_items(y: object, signature: Signature) -> list[Any]:
    if not signature.labels:
        return []
    if y is None:
        raise DataError("the samples have no labels; give both, as (x, y)")
    return by_port(y, signature.labels, "label")


def label_rows(given: object, port: Port, count: int) -> Array:
    """Labels as an array whose first axis is the samples. A single sample may omit that axis."""
    array = to_array(given, f"the label of {port.name!r}", text=True)
    if array.shape[:1] == (count,):
        return array
    if count == 1 and (fits(array.shape, port.shape) or fits(array.shape, port.shape[:-1])):
        return array[np.newaxis]
    raise DataError(
        f"there {'is 1 sample' if count == 1 else f'are {count} samples'}, but the labels of "
        f"{port} have the shape {array.shape}; give one label for each sample"
    )


def _sums_finitely(x: Array) -> bool:
    """The quickest proof that all values are finite."""
    return x.flags.c_contiguous and math.isfinite(np.vdot(x, x))


def _scaled(array: Array, coding: Coding) -> Array:
    out = np.empty(array.shape, np.result_type(array.dtype, np.float32))
    write_scaled(array, coding.scaling, out)
    return out


def _store(coding: Coding) -> dict[str, Any]:
    stored: dict[str, Any] = {} if coding.classes is None else {"classes": coding.classes}
    if scaling := coding.scaling:
        stored |= {"mean": scaling.mean.tolist(), "deviation": scaling.deviation.tolist()}
    return stored


def _restore(stored: dict[str, Any]) -> Coding:
    scaling = classes = None
    if not isinstance(stored, dict):
        raise TypeError("an input or label must be an object")
    if "mean" in stored or "deviation" in stored:
        mean, deviation = (np.array(stored[key], np.float64) for key in ("mean", "deviation"))
        if mean.shape != deviation.shape or not np.isfinite([mean, deviation]).all():
            raise ValueError("means and deviations must be finite, and of one shape")
        if not (deviation > 0).all():
            raise ValueError("deviations must be positive")
        scaling = Scaling(mean, deviation)
    if "classes" in stored:
        classes = stored["classes"]
        if not (isinstance(classes, list) and all(isinstance(name, str) for name in classes)):
            raise TypeError("classes must be a list of names")
    return Coding(scaling, tuple(classes) if classes else None)
