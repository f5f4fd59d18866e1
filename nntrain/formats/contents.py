"""What a file can hold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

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
    """Adam's first and second, by weight."""


@dataclass(frozen=True)
class Contents:
    description: Description | None = None
    weights: Mapping[str, Array] = field(default_factory=dict)
    """By `layer.weight`, in their logical shapes. An INI file brings its backbones'."""
    complete: bool = False
    """It has all the weights, so the model is ready for use."""
    trained: bool = False
    preprocessing: Preprocessing | None = None
    progress: Progress | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    """Text that others keep in our own format, as they do the arrays below."""
    arrays: Mapping[str, Array] = field(default_factory=dict)
    calibration: Callable[[], Sequence[Array]] | None = None
    """Gives raw training samples for each input, or nothing, to a writer that makes int8."""


def check_fit(weights: Mapping[str, Array], network: Network, *, complete: bool = True) -> None:
    """Refuse weights that are not the network's, with all that differs."""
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
        listed = "; ".join(problems[:8]) + (
            f"; and {len(problems) - 8} more" if problems[8:] else ""
        )
        raise FormatError(
            f"the weights do not fit: {listed}. Use the layers that they were saved from"
        )
