"""A checkpoint's tensors, each read from its file only when it is copied into a model."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from safetensors import safe_open

from nntrain.errors import FormatError, Origin, located
from nntrain.formats.model_file import read_errors
from nntrain.graph import Array, Shape
from nntrain.interop.hub.folder import WEIGHTS, read_json

_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_TYPES = _FLOATS | {"I64": "<i8"}


@dataclass(frozen=True)
class StoredTensor:
    """It has a shape, and NumPy reads it where it needs an array.

    A memory map would do that too, but would keep all that was read resident beside the model.
    """

    path: Path
    offset: int
    stored_type: str
    shape: Shape
    transposed: bool = False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        with located(Origin(str(self.path))), read_errors():
            x = np.fromfile(
                self.path, _TYPES[self.stored_type], math.prod(self.shape), offset=self.offset
            )
            if self.stored_type == "BF16":  # NumPy lacks the type, the upper half of a float32.
                x = np.left_shift(x, 16, dtype=np.uint32).view(np.float32)
            x = x.reshape(self.shape[::-1]).T if self.transposed else x.reshape(self.shape)
        return x.astype(dtype or x.dtype, copy=False)

    @property
    def is_float(self) -> bool:
        return self.stored_type in _FLOATS

    def transpose(self) -> Self:
        return replace(self, shape=self.shape[::-1], transposed=not self.transposed)


def stored_tensors(folder: Path) -> dict[str, StoredTensor]:
    """List the tensors of `model.safetensors`, or of all the shards that its index names."""
    names = [WEIGHTS]
    if not (folder / WEIGHTS).exists():
        shards = read_json(folder / f"{WEIGHTS}.index.json").get("weight_map")
        if not (shards and isinstance(shards, dict)):
            raise FormatError(
                f"it has no {WEIGHTS}, and weights in a pickle (.bin, .pt) are never read, as that "
                "can run code; if you trust them, save them again with save_pretrained"
            )
        names = sorted({Path(str(shard)).name for shard in shards.values()})
    return {key: x for name in names for key, x in _tensors_of(folder / name).items()}


def _tensors_of(path: Path) -> dict[str, StoredTensor]:
    # The library checks the header against the file, but does not tell where a tensor lies.
    with located(Origin(str(path))), read_errors(), path.open("rb") as file:
        with safe_open(path, "numpy") as checked:
            names = checked.keys()
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
    return {
        name: StoredTensor(
            path.absolute(), 8 + size + x["data_offsets"][0], x["dtype"], tuple(x["shape"])
        )
        for name, x in ((name, header[name]) for name in names)
    }
