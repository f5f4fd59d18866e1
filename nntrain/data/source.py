"""The base class of data sources, with the keys that all of them take."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from nntrain.config import AtLeast, Count, Fraction, PropertyError, Registry
from nntrain.data.ports import Signature
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import ArraySamples, Samples
from nntrain.data.splitting import Fold
from nntrain.data.stream import Stream
from nntrain.errors import DataError


@dataclass(frozen=True, kw_only=True)
class Source:
    """Where samples come from. A source of one's own needs its fields and `load`."""

    shuffle: bool = True
    """Take the training samples in a new order each epoch."""
    standardize: bool | Literal["value", "column", "channel", "all"] = False
    """Scale inputs to mean 0 and deviation 1: per value, column or channel, or all together."""
    scale_labels: bool | None = None
    """Standardize regression labels for training; by default, only those of a table."""
    validation_split: Fraction = 0.0
    """The share of the training set that is held out for validation."""
    validation_fold: Fold | None = None
    """Hold out one fold of a cross-validation, such as `2/5`, in place of `validation_split`."""
    split_by: Literal["random", "latest", "classes"] | None = None
    """Hold out random samples, with each class in proportion; the last ones; or whole classes."""
    split_seed: Annotated[int, AtLeast(0)] = 0
    """The seed that picks the held-out samples, which do not depend on `[Model] seed`."""
    classes: tuple[str, ...] = ()
    """The names of the classes, in the order of the output's units."""
    normal: tuple[str, ...] = ()
    """For `loss = reconstruction`: the classes that are normal. All others are anomalies."""
    samples_per_class: Annotated[int, AtLeast(2)] = 4
    """For `loss = triplet`: how many samples of a class come in a row, and so in one batch."""
    buffer_size: Count = 1
    """How many batches are read ahead, when reading is slow."""

    def __post_init__(self) -> None:
        if twice := [name for name in set(self.classes) if self.classes.count(name) > 1]:
            raise PropertyError("classes", f"classes has {min(twice)!r} twice; remove one")

    def load(self) -> Any:
        """`(x, y)` as arrays, or a function that yields such pairs each time it is called."""
        raise DataError(f"{type(self).__name__} gives no samples; define its load()")

    def open(self, signature: Signature, learned: Preprocessing | None) -> Samples | Stream:
        """Find the samples. `learned` is the model's preprocessing, if it has one already.

        A port's shape is empty when the model says `auto`, and the data is to decide it.
        """
        return open_content(self.load(), self.classes)

    def files(self) -> dict[str, list[Path]]:
        """The files and folders that must exist, by the key that names them."""
        return {key: [value] for key, value in values_of(self).items() if isinstance(value, Path)}


def values_of(source: Source) -> dict[str, Any]:
    return {field.name: getattr(source, field.name) for field in fields(source)}


def open_content(content: Any, classes: tuple[str, ...]) -> Samples | Stream:
    if callable(content):
        return Stream(content, classes)
    if isinstance(content, tuple | list) and len(content) == 2:
        return ArraySamples(content[0], content[1], classes)
    message = (
        f"data is (x, y), a frame, or a function that yields (x, y), got {type(content).__name__}"
    )
    if isinstance(content, Iterator):
        message += "; pass the function itself, since each epoch calls it again"
    raise DataError(message)


_MODULES = ("records", "idx", "numpy_files", "images", "masks", "audio", "text", "tables.source")
sources: Registry[Source] = Registry(
    "data source", Source, modules=[f"nntrain.data.{name}" for name in _MODULES]
)
