"""The base of what turns raw things (rows, pictures, sounds) into numbers, and its stored form."""

import dataclasses
import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, get_args, get_origin, get_type_hints

from nntrain.data.ports import Array, Port, Shape, Signature, format_shape
from nntrain.errors import DataError

_MODULES = {"csv": "tables.layout", "images": "images", "audio": "audio"}
"""Where each kind is defined. Only a model that has one pays for its import."""


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """Its fields are stored in model files: a new one needs a default that keeps old meanings."""

    kind: ClassVar[str]

    def decode(self, x: Any, signature: Signature) -> Sequence[Array] | None:
        """The unscaled inputs for raw things from Python, or None if `x` is numbers already."""
        raise NotImplementedError

    def with_labels_of(self, other: "Decoder | None") -> Self:
        """The same way to read inputs, with another decoder's way to read labels, or with none."""
        return self

    def store(self) -> dict[str, Any]:
        return {"kind": self.kind, **dataclasses.asdict(self)}


def restore_decoder(stored: dict[str, Any]) -> Decoder:
    importlib.import_module(f"nntrain.data.{_MODULES[stored['kind']]}")
    kinds = {cls.kind: cls for cls in Decoder.__subclasses__()}
    return _restore(kinds[stored["kind"]], {k: v for k, v in stored.items() if k != "kind"})


def _restore(hint: Any, stored: Any) -> Any:
    """A value of the type `hint` from JSON's. It raises what `Preprocessing.from_json` catches."""
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(stored, dict):
        hints = get_type_hints(hint)
        return hint(**{key: _restore(hints[key], value) for key, value in stored.items()})
    if get_origin(hint) is tuple and isinstance(stored, list):
        return tuple(_restore(get_args(hint)[0], item) for item in stored)
    if get_origin(hint) is Literal and stored in get_args(hint):
        return stored
    if hint is float and type(stored) in (int, float) and math.isfinite(stored):
        return float(stored)
    if hint in (int, str, bool) and type(stored) is hint:
        return stored
    raise TypeError(f"{stored!r:.40} is no {getattr(hint, '__name__', hint)}")


def is_channels_first(port: Port, steps: int, features: int, what: str) -> bool:
    """Whether an input takes a sequence as `features:1:steps`, and not as `1:steps:features`."""
    rows_first: list[Shape] = [(1, steps, features), (1, 1, steps * features)]
    shape = (1,) * (3 - len(port.shape)) + port.shape
    if shape in rows_first or shape in ((features, 1, steps), (features, steps, 1)):
        return shape not in rows_first
    raise DataError(
        f"the input {port} cannot take {what}; set its input_shape = auto or "
        f"{format_shape(rows_first[0])}, or {features}:1:{steps} for conv1d"
    )
