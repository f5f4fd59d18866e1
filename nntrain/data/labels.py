"""Labels as people have them (names, class numbers or whole rows), checked and made dense."""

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
    fits,
    format_list,
    format_shape,
)
from nntrain.errors import DataError

Locate = Callable[[int], str]


def _sample_place(row: int) -> str:
    return f"sample {row} (counted from 0)"


class OneHot:
    """Class numbers that read as one-hot rows."""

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
    """Labels with as many values in a sample as `port` has."""
    count, shape, units = values.shape[0], values.shape[1:], port.shape[-1]
    if isinstance(values, np.ndarray) and values.dtype.kind == "U":
        values = class_numbers(values, classes, place)
    check_finite(values, f"the label of {port.name!r}")
    if fits(shape, port.shape):
        if port.categorical:
            _check_probabilities(values, port, place)
        return values
    single = fits(shape, port.shape[:-1])
    if single and (numbered or port.categorical or classes):
        numbers = values[np.arange(count)].reshape(count, math.prod(shape))
        if (wrong := (numbers < 0) | (numbers >= units) | (numbers != np.floor(numbers))).any():
            row, column = np.argwhere(wrong)[0]
            raise DataError(
                f"{place(row)} has the label {numbers[row, column]:g}, but the output {port} takes "
                f"the class numbers 0 to {units - 1}; correct the label, or the layer's unit"
            )
        return OneHot(numbers.astype(np.int32), port.shape)
    hint = "make the layer's unit and the labels agree"
    if single:
        hint += "; class numbers need loss = cross, or classes = ... to name them"
    elif port.size > units and math.prod(shape) in (1, units):
        hint = "for one answer a sample, add a flatten layer before the last layer"
    given = format_shape(shape or (1,))
    raise DataError(f"the output {port} cannot take labels of shape {given}; {hint}")


def _check_probabilities(values: Rows, port: Port, place: Locate) -> None:
    for rows in chunks(range(values.shape[0]), port.size):
        block = values[rows].reshape(len(rows), -1)
        if (wrong := (block < 0) | (block > 1)).any():
            row, column = np.argwhere(wrong)[0]
            raise DataError(
                f"{place(rows[row])} has the label {block[row, column]:g}, but under a "
                f"cross-entropy the output {port} takes 0 to 1; give it a unit for each class, "
                "or use loss = mse for amounts"
            )


def as_names(values: Array, classes: Sequence[str]) -> Array:
    """Numbers as text, if the classes are named by numbers that are not their positions."""
    try:
        named = [float(name) for name in classes]
    except ValueError:
        return values
    if values.dtype.kind == "U" or named == list(range(len(classes))):
        return values
    names = dict(zip(named, classes))
    return np.array([names.get(value, f"{value:g}") for value in values.ravel().tolist()], str)


def class_numbers(names: Array, classes: Sequence[str] | None, place: Locate) -> Array:
    if classes is None:
        raise DataError("the labels are names, but the model has no class names; give numbers")
    distinct, inverse = np.unique(names, return_inverse=True)
    known = {name: number for number, name in enumerate(classes)}
    numbers = np.array([known.get(name, -1) for name in distinct.tolist()], np.int32)[inverse]
    if (numbers < 0).any():
        index = tuple(np.argwhere(numbers < 0)[0])
        raise unknown_class(str(names[index]), classes, place(index[0]))
    return numbers


def unknown_class(name: str, classes: Sequence[str], place: str) -> DataError:
    return DataError(
        f"{place} has the label {name!r}, which is none of the model's classes "
        f"({format_list(classes)}); correct it, or list it in classes = ... and give it a unit"
    )


def check_units(classes: Sequence[str], port: Port) -> None:
    """Refuse an output that has not one unit for each class, or one for two."""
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
    """A number for each sample's class, if the labels look like classes."""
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
