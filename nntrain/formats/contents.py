"""What a model's file can hold, in any format, and whether its weights fit a network."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nntrain.data import Preprocessing
from nntrain.errors import FormatError, suggest
from nntrain.graph import Array
from nntrain.graph.spec import show
from nntrain.network import Description, Network


@dataclass(frozen=True)
class Progress:
    """How far training has come, as NNTrainer records it behind the weights."""

    epochs: int = 0
    steps: int = 0
    moments: Mapping[str, tuple[Array, ...]] = field(default_factory=dict)
    """Adam's first and second moment, by the weight's name."""


@dataclass(frozen=True)
class Contents:
    description: Description | None = None
    weights: Mapping[str, Array] = field(default_factory=dict)
    """The weights by `layer.weight`, in their logical shapes. An INI file has its backbones'."""
    complete: bool = False
    """Whether it has all the weights, so that the model is ready for use."""
    trained: bool = False
    preprocessing: Preprocessing | None = None
    progress: Progress | None = None
    checkpoint: Path | None = None
    """The checkpoint that the layers came from: `hf:OWNER/NAME@REVISION`, or its folder."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """Extra text for our own model file, such as a checkpoint's. `arrays` holds extra tensors."""
    arrays: Mapping[str, Array] = field(default_factory=dict)
    calibration: Callable[[], Sequence[Array]] | None = None
    """Returns raw training samples for each input, if there are any, to calibrate int8 on."""
    integer_inputs: bool = False
    """Whether an export is to take integers in the inputs that hold only indices."""


def check_fit(weights: Mapping[str, Array], network: Network, *, complete: bool = True) -> None:
    """Raise an error that lists the differences, if the weights are not the network's."""
    wanted, problems = network.trace.weights, []
    for name, array in weights.items():
        if name not in wanted:
            problems.append(
                f"it has {name}, which the model lacks ({suggest(name, wanted, 'it has')})"
            )
        elif array.shape != (shape := wanted[name].value.shape):
            problems.append(
                f"{name} is {show(array.shape)} in the file, but {show(shape)} in the model"
            )
    if complete:
        problems += [
            f"it lacks {name}"
            for name, info in wanted.items()
            if not (name in weights or info.optional)
        ]
    if problems:
        listed = abridged(problems, 8, "; ")
        raise FormatError(
            f"the weights do not fit: {listed}. Use the layers that they were saved from"
        )


def first_not_finite(arrays: Mapping[str, Array], skipped: Collection[str] = ()) -> str | None:
    """Name the first array that holds NaN or infinity. No array is copied."""
    for name, x in arrays.items():
        if not (name in skipped or all(map(math.isfinite, (x.min(initial=0), x.max(initial=0))))):
            return name
    return None


def check_finite(network: Network, contents: Contents) -> None:
    """Refuse to save NaN or infinity. A constant may hold them, as an attention mask does."""
    constants = {
        name
        for name, info in network.trace.weights.items()
        if not info.trained and network.layers[info.layer].kind == "weight"
    }
    arrays = dict(contents.arrays)
    for name, moments in contents.progress.moments.items() if contents.progress else ():
        arrays |= {f"moment {n + 1} of {name}": x for n, x in enumerate(moments)}
    if bad := first_not_finite(contents.weights, constants) or first_not_finite(arrays):
        raise FormatError(
            f"{bad} is not finite, so the model is not saved; look for huge values in the data, "
            "or train with a lower learning rate"
        )


def abridged(items: Sequence[str], limit: int, separator: str) -> str:
    """Join the first few items for a message, and say how many more there are."""
    rest = [f"and {len(items) - limit} more"] if len(items) > limit else []
    return separator.join([*items[:limit], *rest])
