"""The `[Model]` section."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from nntrain.config import AtLeast, AtMost, ByteSize, Count, Name, NonNegative, OutputPath


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How the layers are put together, and how they are trained."""

    loss: Name | None = None
    """A loss for every last layer: `cross`, after a softmax or sigmoid, or a loss layer's type."""
    input_layers: tuple[Name, ...] = ()
    """The order of the model's inputs."""
    label_layers: tuple[Name, ...] = ()
    """The order of the model's labels and outputs."""
    clip_grad_by_norm: NonNegative | None = None
    """Sets that key in every layer."""
    seed: Annotated[int, AtLeast(0)] = 0
    """Decides the first weights, the order of samples and all other random numbers."""

    epochs: Annotated[int, AtLeast(0)] = 1
    """The number of the last epoch."""
    batch_size: Count = 1
    """Samples in one step."""
    drop_last: bool = False
    """Leaves out an epoch's last batch if it is smaller, as NNTrainer does."""
    continue_train: bool = False
    """A run goes on from the last one's epoch and optimizer state, or a loaded `.bin` file's."""
    save_path: OutputPath | None = None
    """The weights are written here after each epoch."""
    threads: Annotated[int, AtLeast(1), AtMost(1024)] | None = None
    """The most threads to use; by default, the cores that the process may use."""
    memory_budget: ByteSize | None = None
    """The most memory to plan for, such as `256MB`. Values are computed again to fit it."""

    type: str | None = None
    """Ignored."""
    memory_optimization: bool = True
    """Ignored: it tunes NNTrainer's runtime."""

    structural: ClassVar[frozenset[str]] = frozenset(
        {"loss", "input_layers", "label_layers", "clip_grad_by_norm", "seed"}
    )
    """The keys that are fixed once a model is compiled."""
