"""Imports the graph of a Bolt file, operator by operator."""

from nntrain.interop.bolt.container import BoltFile
from nntrain.interop.bolt.graph import Graph
from nntrain.interop.bolt.node import BoltNode
from nntrain.interop.bolt.operators import OPERATORS
from nntrain.interop.importing import Builder
from nntrain.interop.importing.converters import COMMON
from nntrain.interop.importing.errors import corrupt
from nntrain.interop.importing.node import convert


def build(b: Builder, file: BoltFile) -> None:
    """Import the file.

    Several operators may write the same tensor name. So that write-back finds every shape,
    `b.tensors` also holds each input under its record, and each result under its operator's index.
    """
    operators = {index: op for index, op in enumerate(file.operators) if op.kind != "None"}
    b.refuse_unknown(((op.kind, op.name) for op in operators.values()), OPERATORS)
    for each in file.inputs:
        b.tensors[each] = b.tensors[each.name] = b.input(each.name, each.shape)
    graph = Graph(file)
    for index, op in operators.items():
        with b.node(op.name, operator=op.kind):
            if missing := [name for name in op.inputs if name not in b.tensors]:
                raise ValueError(f"nothing before it writes {missing[0]!r}")
            node = BoltNode(graph, index, [b.tensors[name] for name in op.inputs])
            converter = COMMON["identity"] if index in graph.absorbed else OPERATORS[op.kind]
            b.tensors[index] = convert(b, node, converter)
    for name in file.outputs:
        if name not in b.tensors:
            raise corrupt(f"no operator writes its output {name!r}")
        b.output(name, b.tensors[name])
