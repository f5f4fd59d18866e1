"""A file that computes in integers: its scales as layers, and trained weights back as integers."""

import copy
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from nntrain.graph import Array
from nntrain.interop.importing import Builder, Operand, Tensor, Tuned
from nntrain.interop.importing.tensors import Levels, to_levels
from nntrain.interop.tflite.dequantize import computes_in_integers, parameters_of, quantization_of
from nntrain.interop.tflite.schema import ABSENT, Flat, tfl

_OFFSETS = {tfl.TensorType.INT8: 0, tfl.TensorType.UINT8: 128}
_MOVING = {
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "PAD"),
    *("MAX_POOL_2D", "QUANTIZE"),
}
"""The operators whose results need no rounding, if they have the scale of their input."""


class StoredFile:
    """A file as it is stored. Its tensors have the same numbers in the dequantized model."""

    def __init__(self, content: bytes) -> None:
        self.flat = Flat.parse(content)
        self.producers = {each.outputs[0]: each for each in self.flat.operators}
        self.is_quantized = computes_in_integers(self.flat)

    def grid(self, number: int) -> tuple[float, int] | None:
        """The scale and, as if it were int8, the zero point of a tensor of 8 bits."""
        kind, scale, zero = quantization_of(self.flat.tensors[number]) or (None, 0, 0)
        return (scale, zero - _OFFSETS[kind]) if kind in _OFFSETS else None

    def kind(self, number: int) -> str:
        """That of the operator that computes a tensor."""
        return self.flat.kind(self.producers[number]) if number in self.producers else ""

    def with_weights(self, floats: Flat, tuned: Tuned) -> Flat | None:
        """The file with new weights on its own scales, if the model was trained within those."""
        if tuned.reshaped or tuned.scalings or tuned.unrounded:
            return None
        flat, changes = self.flat, []
        for index, position in (key for key in tuned.arrays if key in tuned.changed):
            operator = self.producers[floats.operators[index].outputs[0]]
            array, number = tuned.arrays[index, position], operator.inputs[position]
            stored: Array | None = array
            params = None
            if flat.data(number) is not None and quantization_of(flat.tensors[number]):
                stored = to_levels(array, *parameters_of(flat, number), flat.dtype(number))
                params = flat.tensors[number].quantization
            if stored is None:
                return None
            changes.append((operator, position, stored, params))
        for operator, position, array, params in changes:
            name = flat.name(operator.inputs[position])
            operator.inputs[position] = flat.add_constant(name, array)
            flat.tensors[-1].quantization = copy.copy(params)
        return flat

    def kept_ranges(self, tuned: Tuned) -> dict[str, tuple[float, float]]:
        """By name, the ranges of the tensors that the model still rounds as the file does."""
        return {
            self.flat.name(number): ((-128 - grid[1]) * grid[0], (127 - grid[1]) * grid[0])
            for number, x in tuned.tensors.items()
            if isinstance(x, Tensor) and x.source.layer not in tuned.unrounded
            if (grid := self.grid(number)) and self.kind(number) not in _MOVING
        }


class Rounding:
    """Adds a `quantize` layer wherever the file rounds."""

    def __init__(self, b: Builder, file: StoredFile) -> None:
        self._b, self._file = b, file
        self._converted: dict[int, Operand | None] = {}

    def add(self, number: int) -> None:
        """Round a tensor that has just been imported."""
        self._b.tensors[number] = self._rounded(number, self._b.tensors[number])

    def _rounded(self, number: int, x: Any) -> Any:
        file = self._file
        if not (isinstance(x, Tensor) and (grid := file.grid(number))):
            return x
        if file.kind(number) in _MOVING and file.grid(file.producers[number].inputs[0]) == grid:
            return x
        return self._b.quantize(x, *grid)

    def _read(self, number: int) -> Operand | None:
        """A tensor of the stored file, which may be a conversion that dequantizing has removed."""
        if self._file.kind(number) not in ("QUANTIZE", "DEQUANTIZE"):
            return self._b.tensors.get(number)
        if number not in self._converted:
            source = self._read(self._file.producers[number].inputs[0])
            self._converted[number] = self._rounded(number, source)
        return self._converted[number]

    def inputs(self, operator: Any) -> Mapping[int, Operand]:
        """The tensors as an operator of the dequantized model reads them."""
        stored = self._file.producers[operator.outputs[0]]
        read = {n: x for n, own in zip(operator.inputs, stored.inputs) if (x := self._read(own))}
        return ChainMap(read, self._b.tensors)

    def output(self, position: int) -> Operand | None:
        return self._read(self._file.flat.graph.outputs[position])

    def levels(self, operator: Any) -> Levels | None:
        if not self._file.is_quantized:  # Such weights only save space, and go back as floats.
            return None
        flat, stored = self._file.flat, self._file.producers[operator.outputs[0]]
        number = (*stored.inputs, ABSENT)[1] if stored.inputs else ABSENT
        if (data := flat.data(number)) is None or not quantization_of(flat.tensors[number]):
            return None
        return Levels.of(data, *parameters_of(flat, number))
