"""The graph of a Bolt file, and the keys under which its weights are written back."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from nntrain.graph import Array
from nntrain.interop.bolt.container import BoltFile, Operator

WEIGHT, VECTOR = 0, 1


class Piece(NamedTuple):
    """The key of a span of an operator's weight or vector blob. In order, the spans fill it."""

    whole: str
    """The operator's name."""
    blob: int
    order: int = 0


class Graph:
    """A file's operators and the readers of each. A tensor's name may be written more than once."""

    def __init__(self, file: BoltFile) -> None:
        self.file = file
        self.records = {record.name: record for record in file.weights}
        self.readers: dict[int, list[int | None]] = defaultdict(list)
        """The indices of each operator's readers. None stands for an output of the model."""
        self.absorbed: set[int] = set()
        """The operators that were imported as a part of an earlier operator."""
        writers: dict[str, int] = {}
        for index, op in enumerate(file.operators):
            for name in writers.keys() & op.inputs:
                self.readers[writers[name]].append(index)
            writers |= dict.fromkeys(op.outputs, index)
        for name in writers.keys() & file.outputs:
            self.readers[writers[name]].append(None)

    def only_reader(self, index: int, kind: str) -> int | None:
        match self.readers[index]:
            case [int(reader)] if self.file.operators[reader].kind == kind:
                ports = self.file.operators[reader].inputs, self.file.operators[reader].outputs
                return reader if tuple(map(len, ports)) == (1, 1) else None
        return None

    def cut_after(self, index: int) -> int | None:
        """The ChannelResize that does nothing but remove this convolution's padding channels."""
        if (reader := self.only_reader(index, "ChannelResize")) is None:
            return None
        op, cut = self.file.operators[index], self.file.operators[reader].parameters
        cuts = 0 < cut.after <= cut.before == op.parameters.outputs
        return reader if cuts and cut.groups == output_groups(op) else None

    def arrays(self, op: Operator) -> tuple[Array, Array]:
        if op.name not in self.records:
            return np.zeros(0, np.float32), np.zeros(0, np.float32)
        return self.records[op.name].arrays(self.file.data_type)


DEPTHWISE, SEPARABLE = 2, 3
"""Variants of Conv. A separable one is depthwise, and then 1×1."""


def output_groups(convolution: Operator) -> int:
    p = convolution.parameters
    return 1 if p.variant == SEPARABLE else p.groups


def padded(channels: int, groups: int) -> int:
    """Bolt's CPU kernels need a multiple of 8 outputs in each group."""
    return math.ceil(channels / groups / 8) * 8 * groups
