"""A model as inference runtimes take it: a flat list of operators, which a writer serializes.

Shapes are those of the file, with `BATCH` first. Images are channels-last, unless the writer asked
otherwise. An operator has one output, and its kind is one of these:

| Kind                            | Inputs           | Fields                                     |
|---------------------------------|------------------|--------------------------------------------|
| convolve, convolve_transposed   | x, filters, bias | window, groups, activation                 |
| dense                           | x, matrix, bias  | activation                                 |
| max_pool, average_pool          | x                | window; padded cells are not counted       |
| matmul                          | a, b             |                                            |
| add, subtract, multiply         | a, b             | activation                                 |
| NumPy's other functions by name | one or two       |                                            |
| an activation by name, erf      | x                | softmax is over the last axis              |
| clip                            | x                | numbers: the lowest and the highest        |
| cast, reshape                   | x                | the output has the type and the shape      |
| quantize, dequantize            | x                | to or from a tensor with `quantization`    |
| transpose                       | x                | axes                                       |
| sum, mean, max, min             | x                | axes, which stay with size 1               |
| concat                          | two or more      | axes: one                                  |
| slice                           | x                | axes: one; taken                           |
| pad                             | x                | widths; numbers: the value                 |
| tile                            | x                | the output has the shape                   |
| where                           | condition, a, b  |                                            |
| gather                          | x, indices       | axes: one; as NumPy's `take`               |
| gather_elements                 | rows, indices    | as NumPy's `take_along_axis` on axis 1     |
| standardize                     | x                | numbers: epsilon; over the last axis       |
| rnn, gru, lstm                  | x, three weights | as `Recurrence`; of rank 2, the last step  |

Filters are (outputs, height, width, inputs of a group), and a matrix is (outputs, inputs). The two
operands of an element-wise operator have the same rank and type, and broadcast.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from nntrain.graph import Array, Shape
from nntrain.graph.traversal import reachable
from nntrain.ops.window import Pair, Window

FLOAT = np.dtype(np.float32)

SCALING = "/scaling:"
"""Marks the name of each constant of an operator that `scales`. No layer's name contains it."""

WEIGHTED = frozenset({"convolve", "convolve_transposed", "dense"})
"""The kinds whose inputs are x, weights with the outputs on axis 0, and a bias."""

ARITHMETIC = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}
"""What ONNX, TFLite and MindSpore Lite all call these kinds."""


class Quantization(NamedTuple):
    """A whole number `q` means (q - zero) · scale, with one scale or several along `axis`."""

    scales: tuple[float, ...]
    zero: int = 0
    axis: int = 0


@dataclass(eq=False)
class Tensor:
    shape: Shape
    dtype: np.dtype[Any] = FLOAT
    data: Array | None = None
    """The values of a constant. It is None for any other tensor."""
    name: str = ""
    """It is unique once the listing is finished."""
    quantization: Quantization | None = None
    """Set for the uint8 activations, the int8 weights and the int32 biases of an integer model."""

    @staticmethod
    def of(data: Array) -> "Tensor":
        return Tensor(data.shape, data.dtype, np.asarray(data, order="C"))

    @property
    def values(self) -> Array:
        """The values of a tensor that is known to be a constant."""
        assert self.data is not None
        return self.data


def int32(values: Any) -> Tensor:
    return Tensor.of(np.array(values, np.int32))


@dataclass(eq=False)
class Operator:
    kind: str
    inputs: list[Tensor]
    output: Tensor
    layer: str = ""
    """The layer that it comes from."""
    scales: bool = False
    """It standardizes an input or restores an output's units, and so must stay in float32."""
    activation: Literal["none", "relu", "relu6"] = "none"
    window: Window = field(default_factory=lambda: Window((1, 1)))
    groups: int = 1
    axes: tuple[int, ...] = ()
    taken: range = range(0)
    widths: tuple[Pair, ...] = ()
    numbers: tuple[float, ...] = ()

    @property
    def repeats(self) -> list[int]:
        """How often a `tile` repeats its input along each axis."""
        return [n // m for n, m in zip(self.output.shape, self.inputs[0].shape)]

    def ungrouped_filters(self) -> Array:
        """A convolution's filters for a single group, with zeros between the original groups."""
        filters = self.inputs[1].values
        whole = np.zeros((*filters.shape[:-1], filters.shape[-1] * self.groups), FLOAT)
        for group, rows in enumerate(np.split(whole, self.groups)):
            np.split(rows, self.groups, -1)[group][...] = np.split(filters, self.groups)[group]
        return whole


@dataclass
class Listing:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    """The operators in the order in which they run."""
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def tensors(self) -> list[Tensor]:
        """Each tensor once: the inputs, and then the others as they are first needed."""
        used = (x for operator in self.operators for x in (*operator.inputs, operator.output))
        return list(dict.fromkeys([*self.inputs, *used]))

    def producers(self) -> dict[Tensor, Operator]:
        return {operator.output: operator for operator in self.operators}

    def needed_for(self, tensors: Iterable[Tensor]) -> set[Tensor]:
        """These tensors, and all that they are computed from."""
        producers = self.producers()
        return reachable(tensors, lambda x: producers[x].inputs if x in producers else ())
