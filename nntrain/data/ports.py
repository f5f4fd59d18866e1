"""What a model asks of its data, and how a user's arrays are matched to that."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nntrain.errors import DataError

Array = NDArray[Any]
Shape = tuple[int, ...]

CHUNK_VALUES = 1 << 16


@dataclass(frozen=True)
class Port:
    """One input or label of a model."""

    name: str
    shape: Shape
    """The shape of one sample."""
    categorical: bool = False
    """A label whose loss is a cross-entropy, or an input that holds an embedding's indices."""
    bounded: bool = False
    """Whether it must stay unscaled, as a sigmoid's label, a mask and sample weights must."""
    index_count: int = 0
    """For indices or token numbers, how many the model tells apart, or 0 if that is unknown."""
    binary: bool = False
    """Whether each unit of a label is a yes or no of its own."""
    task: str = ""
    """`anomaly` or `similarity`, for a label that its loss derives from the sample's class."""
    quantiles: tuple[float, ...] = ()
    """Those that the output has a row for, if it has several answers for each label."""

    @property
    def median(self) -> int:
        """The row of the output that metrics judge."""
        return self.quantiles.index(0.5) if self.quantiles else 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.name!r} ({format_shape(self.shape)})"


@dataclass(frozen=True)
class Signature:
    """A model's inputs and labels, in the order of a record."""

    inputs: tuple[Port, ...]
    labels: tuple[Port, ...]


class Rows(Protocol):
    """An array of samples, which may lie in a file or be computed when it is read."""

    @property
    def shape(self) -> Shape: ...

    def __getitem__(self, rows: Array, /) -> Array: ...


def format_shape(shape: Shape) -> str:
    return ":".join(map(str, shape))


def format_list(names: Sequence[str], limit: int = 12) -> str:
    return ", ".join(names[:limit]) + ", ..." * (len(names) > limit)


def as_sample_shape(shape: Shape) -> Shape:
    """Pad a shape with leading ones to `channel:height:width`."""
    return (1,) * (3 - len(shape)) + shape


def fits(shape: Shape, wanted: Shape) -> bool:
    """Whether a reshape keeps the meaning: the axes are the same, or one of the two is flat."""
    given, needed = ([size for size in each if size != 1] for each in (shape, wanted))
    flat = min(len(given), len(needed)) <= 1
    return given == needed or (flat and math.prod(shape) == math.prod(wanted))


def shape_error(shape: Shape, port: Port, otherwise: str) -> DataError:
    """`shape` includes the samples' axis. `otherwise` is the hint unless channels come last."""
    transposed = len(shape) > 2 and (shape[-1], *shape[-3:-1]) == port.shape
    hint = "put the channels first, as np.moveaxis(x, -1, -3) does" if transposed else otherwise
    return DataError(f"the input {port} cannot take an array of shape {shape}; {hint}")


def chunks(rows: Array | range, size: int) -> Iterator[Array]:
    """Split `rows`, so that reading a chunk of samples with `size` values needs little memory."""
    step = max(1, CHUNK_VALUES // max(size, 1))
    for start in range(0, len(rows), step):
        yield as_array(rows[start : start + step])


def as_array(rows: Array | range) -> Array:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def is_array_tuple(given: object) -> bool:
    """Whether this is a tuple of arrays. A tuple of numbers is one array."""
    return isinstance(given, tuple) and not all(map(np.isscalar, given))


class Frame:
    """The base of our own tables in memory, which serve wherever a data frame does."""


def is_frame(given: object) -> bool:
    """Whether this is a `Frame`, or a data frame of pandas or Polars, without importing either."""
    foreign = hasattr(type(given), "columns") and hasattr(type(given), "dtypes")
    return foreign or isinstance(given, Frame)


def by_port(given: object, ports: Sequence[Port], noun: str) -> list[Any]:
    """One item for each port, from a lone item, a tuple, or a dict by name."""
    names = [port.name for port in ports]
    wanted = f"the model has {len(ports)} {noun}{'s' * (len(ports) != 1)} ({', '.join(names)})"
    if isinstance(given, Mapping):
        named = {str(name).lower(): item for name, item in given.items()}
        if sorted(named) != sorted(name.lower() for name in names):
            raise DataError(f"{wanted}, but the data names {', '.join(named)}; use its names")
        return [named[name.lower()] for name in names]
    if len(ports) == 1 and not is_array_tuple(given):
        return [given]
    if isinstance(given, tuple | list) and len(given) == len(ports):
        return list(given)
    count = len(given) if isinstance(given, tuple) else 1
    raise DataError(f"{wanted}, but the data has {count}; give an array for each, in a tuple")


def to_array(given: object, what: str, *, text: bool = False) -> Array:
    """A user's numbers as an array, without a copy where that is possible."""
    try:
        array = np.asarray(given)
        if array.dtype == object and given is not None:
            if text and any(value is None or value != value for value in array.flat):
                raise DataError(f"{what} has a missing value; fill it in, or leave the sample out")
            array = np.array(array.tolist())
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(f"{what} is not an array ({error}); give samples of one shape") from None
    if array.dtype.kind in "SU" and text:
        return array.astype(str, copy=False)
    if array.dtype.kind not in "biuf":
        raise DataError(f"{what} must hold numbers, got {str(given)[:60]!r}")
    return array


def find_invalid(
    values: Rows, valid: Callable[[Array], Array], among: Array | range | None = None
) -> tuple[int, Any] | None:
    """The first value that is not `valid`, after the number of its sample."""
    among = range(values.shape[0]) if among is None else among
    for rows in chunks(among, math.prod(values.shape[1:])):
        block = values[rows].reshape(len(rows), -1)
        if not (mask := valid(block)).all():
            row, column = np.argwhere(~mask)[0]
            return rows[row], block[row, column]
    return None


def check_finite(values: Rows, what: str, among: Array | range | None = None) -> None:
    """Refuse NaN, infinity, and what would become infinity in float32."""
    if isinstance(values, np.ndarray) and values.dtype.kind != "f":
        return
    if bad := find_invalid(values, lambda x: np.abs(x) <= np.finfo(np.float32).max, among):
        raise DataError(
            f"{what} holds {bad[1]} in sample {bad[0]} (counted from 0); "
            "replace the value, or leave the sample out"
        )


def as_samples(given: object, port: Port) -> Array:
    """Any number of samples, or a single one, as an array of shape (n, *port.shape)."""
    what = f"the input {port.name!r}"
    array = to_array(given, what)
    if not ((array.ndim and fits(array.shape[1:], port.shape)) or fits(array.shape, port.shape)):
        raise shape_error(array.shape, port, f"give each sample the shape {port.shape}, or flat")
    return array.reshape(-1, *port.shape)
