"""Finds the batch of an ONNX file, which does not say which axis that is, or whether it has one."""

import math
from collections.abc import Sequence

from nntrain.interop.importing import Builder, Tensor
from nntrain.interop.importing.errors import AcrossSamplesError
from nntrain.interop.onnx.file import File, ParsedNode


def batch_axes(file: File, nodes: Sequence[ParsedNode]) -> list[int | None]:
    """Return the axes of the inputs that may be the batch, the likeliest first.

    None stands for no batch: the inputs as a whole are one sample.
    """
    axes: list[int | None] = [0]
    if any(node.operator in ("LSTM", "GRU", "RNN") for node in nodes):
        axes.append(1)  # In PyTorch's recurrent modules, the steps come first by default.
    return [*axes, None] if _is_fixed(file) else axes


def _is_fixed(file: File) -> bool:
    return all(all(each.shape) for each in file.inputs)


def add_inputs(b: Builder, file: File, nodes: Sequence[ParsedNode], axis: int | None) -> None:
    """Add the model's inputs, which have the batch first, and view them as the file does."""
    if axis is None:
        for each in file.inputs:
            b.tensors[each.name] = b.input(each.name, (1, *each.shape)).without_batch().squeeze(0)
        if b.reshaped:
            raise AcrossSamplesError
        b.notes.append("no axis of the file is a batch, so each input as a whole is one sample")
        return
    if _is_fixed(file) and not all(each.shape for each in file.inputs):
        raise AcrossSamplesError("an input that is a single number")
    batch = _batch_size(file, nodes, axis)
    for each in file.inputs:
        order = sorted(range(len(each.shape)), key=lambda other: other != axis)
        shape = each.shape and (batch, *(each.shape[other] for other in order[1:]))
        b.tensors[each.name] = x = b.input(each.name, shape).transpose(*order)
        note_moved_batch(b, each.name, x)


def _batch_size(file: File, nodes: Sequence[ParsedNode], axis: int) -> int:
    """Choose the batch size of the shapes. Unlike 1, a 2 can be traced through a reshape."""
    stated = (each.shape[: axis + 1][-1] for each in file.inputs if each.shape)
    if fixed := list(filter(None, stated)):
        if len(set(fixed)) > 1 and _is_fixed(file):
            raise AcrossSamplesError("inputs with batches of different sizes")
        return fixed[0]
    targets = (n.inputs[1].name for n in nodes if n.operator == "Reshape" and n.inputs[1:])
    written = (file.constants[name].reshape(-1) for name in targets if name in file.constants)
    return 1 if any(shape[axis : axis + 1].tolist() == [1] for shape in written) else 2


def note_moved_batch(b: Builder, name: str, x: Tensor) -> None:
    if x.batch_axis > 0 and math.prod(x.shape[: x.batch_axis + 1]) > 1:
        b.notes.append(f"{name!r} has the batch first here, and as axis {x.batch_axis} in the file")
