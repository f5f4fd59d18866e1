"""Decoders turn raw samples (rows, pictures, sounds) into numbers, and are saved with a model."""

import dataclasses
import math
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, get_args, get_origin, get_type_hints

import numpy as np

from nntrain.data.ports import Array, Port, Shape, Signature, as_sample_shape, format_shape
from nntrain.errors import DataError

_CLASSES = {
    "csv": "nntrain.data.tables.layout:Layout",
    "images": "nntrain.data.images:ImageDecoder",
    "audio": "nntrain.data.audio:AudioDecoder",
    "text": "nntrain.data.tokens:TextDecoder",
}
"""The class of each kind of decoder, which is imported only when a model needs it."""


class _Defaults:
    """What may be asked of any decoder. Only those that make it a field store it."""

    tokenizer: str = ""
    tag_separator: str = ""
    mask_values: tuple[int, ...] = ()
    bgr: bool = False


@dataclass(frozen=True, kw_only=True)
class Decoder(_Defaults):
    """The fields are stored in model files, so a new field's default must suit older files."""

    kind: ClassVar[str]

    def decode(self, x: Any, signature: Signature) -> Sequence[Array] | None:
        """Decode raw samples from Python to unscaled inputs. Return None if `x` is numbers."""
        raise NotImplementedError

    def measured(self, index: int, port: Port) -> Array:
        """A mask of the values in an input that are quantities. It broadcasts against a sample."""
        return np.ones((), bool)

    def with_labels_of(self, other: "Decoder | None") -> Self:
        """A copy that reads inputs as this decoder does, and labels as `other` does."""
        return self

    def of_inputs(self, kept: Sequence[int]) -> Self:
        """A copy for a model that has only the inputs with these indices."""
        return self

    def store(self) -> dict[str, Any]:
        return {"kind": self.kind, **dataclasses.asdict(self)}


def restore_decoder(stored: dict[str, Any]) -> Decoder:
    cls = pkgutil.resolve_name(_CLASSES[stored["kind"]])
    return _restore(cls, {key: value for key, value in stored.items() if key != "kind"})


def _restore(hint: Any, stored: Any) -> Any:
    """Convert parsed JSON to the type `hint`. `Preprocessing.from_json` catches the errors."""
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(stored, dict):
        hints = get_type_hints(hint)
        return hint(**{key: _restore(hints[key], value) for key, value in stored.items()})
    if type(None) in get_args(hint):
        return None if stored is None else _restore(get_args(hint)[0], stored)
    if get_origin(hint) is tuple and isinstance(stored, list):
        return tuple(_restore(get_args(hint)[0], item) for item in stored)
    if get_origin(hint) is Literal and stored in get_args(hint):
        return stored
    if hint is float and type(stored) in (int, float) and math.isfinite(stored):
        return float(stored)
    if hint in (int, str, bool) and type(stored) is hint:
        return stored
    raise TypeError(f"{stored!r:.40} is not of the type {hint}")


def is_channels_first(port: Port, steps: int, features: int, what: str) -> bool:
    """Whether an input takes a sequence as `features:1:steps`, and not as `1:steps:features`."""
    rows_first: list[Shape] = [(1, steps, features), (1, 1, steps * features)]
    shape = as_sample_shape(port.shape)
    if shape in rows_first or shape in ((features, 1, steps), (features, steps, 1)):
        return shape not in rows_first
    raise DataError(
        f"the input {port} cannot take {what}; set its input_shape = auto or "
        f"{format_shape(rows_first[0])}, or {features}:1:{steps} for conv1d"
    )
