"""The options of an import, which are the same for every format."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nntrain.errors import ConfigError
from nntrain.graph import Shape

Sizes = str | int | Sequence[int]


class OptionError(ConfigError):
    """The file is valid, but the user's options cannot be applied to it."""


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """The arguments of `import_model`, which describes them."""

    loss: str | None = None
    batch_size: int | None = None
    input_shape: Sizes | Mapping[Any, Sizes] | None = None
    output_layer: str | None = None
    output_size: int | None = None
    freeze: str | Sequence[str] = ()
    fp16: bool = False

    def __post_init__(self) -> None:
        for key in ("batch_size", "output_size"):
            if (size := getattr(self, key)) is not None and not _is_count(size):
                raise OptionError(f"{key} must be a whole number of at least 1, got {size!r}")
        for key in ("loss", "output_layer"):
            if not isinstance(name := getattr(self, key), str | None):
                raise OptionError(f"{key} must be a name, got {name!r}")

    @property
    def input_shapes(self) -> dict[str | None, Shape]:
        """The shapes by the input's name in lower case. The key None stands for every input."""
        if isinstance(self.input_shape, Mapping):
            return {name and str(name).lower(): _shape(x) for name, x in self.input_shape.items()}
        return {} if self.input_shape is None else {None: _shape(self.input_shape)}

    @property
    def patterns(self) -> list[str]:
        given = [self.freeze] if isinstance(self.freeze, str) else self.freeze or []
        if not (isinstance(given, list | tuple | set) and all(isinstance(x, str) for x in given)):
            raise OptionError(f"freeze must be names of layers, such as ['conv*'], got {given!r}")
        return [name.strip().lower() for text in given for name in text.split(",") if name.strip()]


def _is_count(size: object) -> bool:
    return isinstance(size, numbers.Integral) and not isinstance(size, bool) and int(size) > 0


def _shape(given: object) -> Shape:
    sizes: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if isinstance(given, str):
        sizes = [int(size) if size.strip().isdecimal() else size for size in given.split(":")]
    if not sizes or not all(map(_is_count, sizes)):
        raise OptionError(
            f"input_shape must be positive channel:height:width, such as 3:96:96, got {given!r}"
        )
    return tuple(map(int, sizes))
