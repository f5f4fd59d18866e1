"""A model's program, with the buffers of its samples."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from nntrain.data import Batch
from nntrain.graph import Array, Key, Role
from nntrain.runtime import Executable

T = TypeVar("T")


def paired(outputs: Mapping[str, T], labels: Collection[str]) -> list[T]:
    """For each label, the output that it is about: its own layer's, or else the next free one."""
    free = (y for name, y in outputs.items() if name not in labels)
    found = (outputs[name] if name in outputs else next(free, None) for name in labels)
    return [y for y in found if y is not None]


class Runner:
    """An executable, with its buffers in the order of a record."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        inputs, labels, outputs = map(self.named, (Role.DATA, Role.LABEL, Role.OUTPUT))
        self.inputs, self.labels = list(inputs.values()), list(labels.values())
        self.outputs, self.scored = list(outputs.values()), paired(outputs, labels)
        masks = self.named(Role.MASK)
        self.masks = [masks.get(name) for name in labels]
        """For each label of a padded sequence, 1 at its real steps."""
        self.batch_size = executable.program.target.batch
        self._rows = np.arange(self.batch_size)
        roles = Role.SAMPLE_COUNT, Role.GRAD_SCALE, Role.POSITION, Role.ROW
        self._count, self._grad_scale, self._position, self._row = (
            executable.inputs.get(Key(role)) for role in roles
        )
        self._loss = executable.outputs.get(Key(Role.LOSS))

    def named(self, role: Role) -> dict[str, Array]:
        """By layer, the buffers that have a role."""
        buffers = self.executable.outputs
        return {key.name: x for key, x in buffers.items() if key.role is role and key.name}

    def fill(self, inputs: Sequence[Array], labels: Sequence[Array] = ()) -> Iterator[Batch]:
        """Copy samples into the buffers, a batch at a time."""
        for start in range(0, len(inputs[0]), self.batch_size):
            count = min(self.batch_size, len(inputs[0]) - start)
            for buffer, array in zip(self.inputs + self.labels, (*inputs, *labels)):
                buffer[:count] = array[start : start + count]
            yield Batch(count, count, 0, self._rows[:count] + start)

    def apply(self, inputs: Sequence[Array]) -> list[Array]:
        """Return the outputs for any number of samples."""
        total, size = len(inputs[0]), self.batch_size
        if 0 < total <= size:
            for buffer, array in zip(self.inputs, inputs):
                buffer[:total] = array
            self.run(Batch(total, total, 0, self._rows[:total]))
            return [y[:total].copy() for y in self.outputs]
        results = [np.empty((total, *y.shape[1:]), y.dtype) for y in self.outputs]
        for start in range(0, total, size):
            for result, y in zip(results, self.apply([x[start : start + size] for x in inputs])):
                result[start : start + size] = y
        return results

    def run(self, batch: Batch, position: int = 0, grad_scale: float = 1) -> None:
        """`position` is the number of samples that training has seen before this batch."""
        if self._count is not None:
            self._count[()] = batch.total
        if self._grad_scale is not None:
            self._grad_scale[()] = grad_scale
        if self._position is not None:
            np.add(self._rows, position + batch.offset, self._position)
        if self._row is not None:
            np.add(self._rows, batch.offset, self._row)
        self.executable.run(batch.count)

    @property
    def loss(self) -> float:
        assert self._loss is not None
        return self._loss.item()
