"""Checking labels (names, class numbers or whole rows), and bringing them to an output's shape."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nntrain.data.ports import (
    Array,
    Port,
    Rows,
    Shape,
    check_finite,
    chunks,
    find_invalid,
    fits,
    format_list,
    format_shape,
)
from nntrain.errors import DataError

Locate = Callable[[int], str]


def _sample_place(row: int) -> str:
    return f"sample {row} (counted from 0)"


class OneHot:
    """Class numbers that become one-hot rows when they are indexed."""

    def __init__(self, numbers: Array, shape: Shape) -> None:
        self.numbers = numbers.reshape(len(numbers), *shape[:-1], 1)
        self.shape = (len(numbers), *shape)
        self._units = np.arange(shape[-1], dtype=np.int32)

    def __getitem__(self, rows: Array) -> Array:
        return self.numbers[rows] == self._units


def dense_labels(
    values: Rows,
    port: Port,
    classes: Sequence[str] | None,
    place: Locate = _sample_place,
    *,
    numbered: bool = False,
) -> Rows:
    """Expand labels to the shape of `port`. `numbered` says that they are class numbers."""
    count, shape, units = values.shape[0], values.shape[1:], port.shape[-1]
    if isinstance(values, np.ndarray) and values.dtype.kind == "U":
        if classes is None:
            raise DataError("the labels are names, but the model has no class names; give numbers")
        names, codes = np.unique(values, return_inverse=True)
        values = class_numbers(codes, names.tolist(), classes, place)
    check_finite(values, f"the label of {port.name!r}")
    if fits(shape, port.shape):
        if port.categorical and (bad := find_invalid(values, lambda y: (y >= 0) & (y <= 1))):
            raise DataError(
                f"{place(bad[0])} has the label {bad[1]:g}, but under a cross-entropy the output "
                f"{port} takes 0 to 1; give it a unit for each class, or for regression use "
                "loss = mse"
            )
        return values
    single = fits(shape, port.shape[:-1])
    if single and (numbered or port.categorical or classes):
        numbers = values[np.arange(count)].reshape(count, math.prod(shape))
        if bad := find_invalid(numbers, lambda y: (y >= 0) & (y < units) & (y == np.floor(y))):
            raise DataError(
                f"{place(bad[0])} has the label {bad[1]:g}, but the output {port} takes the "
                f"class numbers 0 to {units - 1}; correct the label, or the layer's unit"
            )
        return OneHot(numbers.astype(np.int32), port.shape)
    hint = "make the layer's unit and the labels agree"
    if single:
        hint += "; class numbers need loss = cross, or classes = ... to name them"
    elif port.size > units and math.prod(shape) in (1, units):
        hint = "for one answer a sample, add a flatten layer before the last layer"
    given = format_shape(shape or (1,))
    raise DataError(f"the output {port} cannot take labels of shape {given}; {hint}")


def as_names(values: Array, classes: Sequence[str]) -> Array:
    """Turn numbers into class names, if the classes are named by numbers other than 0, 1, 2..."""
    try:
        named = [float(name) for name in classes]
    except ValueError:
        return values
    if values.dtype.kind == "U" or named == list(range(len(classes))):
        return values
    names = dict(zip(named, classes))
    return np.array([names.get(value, f"{value:g}") for value in values.ravel().tolist()], str)


def class_numbers(
    codes: Array,
    names: Sequence[str],
    classes: Sequence[str],
    place: Locate,
    key: Callable[[str], str] = str,
) -> Array:
    """The class of each label `names[code]`: that of the same name, or else of the same `key`."""
    exact = {name: number for number, name in enumerate(classes)}
    by_key = {key(name): number for name, number in exact.items()}
    numbers = np.array([exact.get(n, by_key.get(key(n), -1)) for n in names], np.int32)[codes]
    for index in map(tuple, np.argwhere(numbers < 0)):
        raise DataError(
            f"{place(index[0])} has the label {names[codes[index]]!r}, which is none of the "
            f"model's classes ({format_list(classes)}); correct it, or list it in classes = ... "
            "and give it a unit"
        )
    return numbers


def check_units(classes: Sequence[str], port: Port) -> None:
    """Check that an output has one unit for each class. Two classes may share a single unit."""
    units = port.shape[-1]
    if len(classes) == 1 < units:
        raise DataError(
            f"the data has only the class {classes[0]!r}, but the output {port} has {units} units; "
            "check the path, or list all the classes in classes = ..."
        )
    if units != len(classes) and (units, len(classes)) != (1, 2):
        raise DataError(
            f"the data has {len(classes)} classes ({format_list(classes)}), but the output {port} "
            f"has {units} unit{'s' * (units > 1)}; set its unit = {len(classes)}, or list all the "
            "classes in classes = ..."
        )


def strata_of(values: Rows) -> Array | None:
    """Each sample's class number for a stratified split, if the labels look like classes."""
    count, size, parts = values.shape[0], math.prod(values.shape[1:]), []
    for rows in chunks(range(count), size):
        block = values[rows].reshape(len(rows), size)
        if size == 1 and (block.dtype.kind != "f" or (block == np.floor(block)).all()):
            parts.append(block[:, 0])
        elif size > 1 and block.dtype.kind != "U" and np.allclose(block.sum(axis=1), 1):
            parts.append(block.argmax(axis=1))
        else:
            return None
    distinct, strata = np.unique(np.concatenate(parts), return_inverse=True)
    return strata if distinct.dtype.kind == "U" or len(distinct) <= max(2, count // 4) else None
