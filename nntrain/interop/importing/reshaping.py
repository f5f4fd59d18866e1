"""Works out the target of a file's reshape, also after the input or the head has a new size."""

import math

from nntrain.graph import Shape
from nntrain.interop.importing.builder import Builder, Reshaping
from nntrain.interop.importing.tensors import Tensor


def resolve(b: Builder, x: Tensor, written: Shape) -> Shape:
    """Return the target without -1. The file's target has the sizes that it was exported with."""
    shape, total, index = written, math.prod(x.shape), len(b.reshapings)
    of_file = b.file_reshapings() if b.reshaped else ()
    own = of_file[index] if index < len(of_file) else None
    if own and own.written == written and (adapted := _adapted(own, x)):
        shape = adapted
    elif b.reshaped and _is_flatten(b, x, shape):
        along = max(range(1, len(shape)), key=lambda axis: (shape[axis], axis))
        shape = (b.batch, *shape[1:along], -1, *shape[along + 1 :])
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
        shape = tuple(total // known if size == -1 else size for size in shape)
    if not shape or min(shape) < 1 or math.prod(shape) != total:
        raise ValueError(f"it cannot give {x.shape} the shape {written}")
    b.reshapings.append(Reshaping(x.shape, written, shape))
    return shape


def _is_flatten(b: Builder, x: Tensor, shape: Shape) -> bool:
    if len(shape) < 2 or -1 in shape[1:] or sum(size > 1 for size in shape[1:]) > 1:
        return False
    return shape[0] == b.batch or (shape[0] == -1 and x.ndim != 3)  # Not a sequence's rows.


def _adapted(own: Reshaping, x: Tensor) -> Shape | None:
    """Return a target that joins and splits the same axes of a resized tensor as the file does."""
    given = x.shape
    if len(given) != len(own.before):
        return None
    shape = list(own.after)
    for sources, targets in _groups(own.before, own.after, x.batch_axis == 0):
        old, new = (math.prod(each[axis] for axis in sources) for each in (own.before, given))
        long = [axis for axis in targets if shape[axis] > 1] or targets[-1:]
        growing = long if len(long) == 1 else [n for n in targets if own.written[n] == -1]
        if old != new:
            changed = [axis for axis in sources if own.before[axis] != given[axis]]
            if not (growing := growing or [n for n in long if _holds(own, n, changed)]):
                return None
            shape[growing[0]] = shape[growing[0]] * new // old
    return tuple(shape) if math.prod(shape) == math.prod(given) else None


def _holds(own: Reshaping, target: int, sources: list[int]) -> bool:
    """Whether an axis of the result holds all of these axes, as a detector's rows hold H and W."""
    outer, through = (math.prod(own.before[:end]) for end in (sources[0], sources[-1] + 1))
    start, stop = (math.prod(own.after[:end]) for end in (target, target + 1))
    return outer % start == 0 and stop % through == 0


def _groups(before: Shape, after: Shape, batch_first: bool) -> list[tuple[list[int], list[int]]]:
    """Pair the shortest runs of axes that hold the same elements in both shapes.

    The batch is a run of its own. Other axes of size 1 join the next run, or else the last.
    """
    start = int(batch_first and before[0] == after[0])
    ends = [
        {math.prod(shape[: axis + 1]) for axis in range(start, len(shape))}
        for shape in (before, after)
    ]
    cuts = sorted((ends[0] & ends[1]) - {math.prod(before[:start])}) or [math.prod(before)]
    groups: list[tuple[list[int], list[int]]] = [([], []) for _ in cuts]
    for side, shape in enumerate((before, after)):
        for axis in range(start, len(shape)):
            passed = sum(cut <= math.prod(shape[:axis]) for cut in cuts)
            groups[min(passed, len(cuts) - 1)][side].append(axis)
    return groups
