"""The `[Model]` section."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from nntrain.config import (
    AtLeast,
    AtMost,
    ByteSize,
    Count,
    Name,
    NonNegative,
    OutputPath,
    Positive,
)

TensorType = Literal["FP32-FP32", "FP32-FP16", "FP16-FP32", "FP16-FP16", "BF16-BF16"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How the layers are put together, and how they are trained."""

    loss: Name | None = None
    """A loss for every last layer: `cross`, after a softmax or sigmoid, or a loss layer's type."""
    loss_name: tuple[str, ...] = ("_loss_fn",)
    """A layer whose name holds one of these fragments is a loss: its output is minimized."""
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
    virtual_batch: int = 1
    """Steps that make one update, with the mean of their gradients; 1 or less turns it off."""
    accumulate_gradients: bool = False
    """A session's steps add their gradients up, and leave it to the caller to apply them."""
    drop_last: bool = False
    """Leaves out an epoch's last batch if it is smaller, as NNTrainer does."""
    continue_train: bool = False
    """A run goes on from the last one's epoch and optimizer state, or a loaded `.bin` file's."""
    threads: Annotated[int, AtLeast(1), AtMost(1024)] | None = None
    """The most threads to use; by default, the cores that the process may use."""
    memory_budget: ByteSize | None = None
    """The most memory to plan for, such as `256MB`. Values are computed again to fit it."""

    metrics: tuple[Name, ...] = ()
    """What to measure beside the loss, such as `f1, r2`."""
    monitor: Name | None = None
    """The figure that tells the best epoch: a key of `train --json`, such as `valid_r2`."""
    patience: Count | None = None
    """The run stops after so many epochs in which `monitor` did not get better."""
    keep_best: bool = False
    """The run ends with the weights of its best epoch."""

    save_path: OutputPath | None = None
    """The weights are written here after each epoch."""
    save_best_path: OutputPath | None = None
    """The weights are written here after each epoch that is the best so far."""
    checkpoint: OutputPath | None = None
    """All that `--resume` needs is written here; by default, into the run's folder."""
    checkpoint_steps: Count | None = None
    """A checkpoint is written every so many steps, as well as after each epoch."""
    tensorboard: OutputPath | None = None
    """A folder for TensorBoard's logs of each epoch."""

    model_tensor_type: TensorType = "FP32-FP32"
    """The types of weights and of activations. Half precision saves memory, not time."""
    loss_scale: Positive | None = None
    """In half precision, the gradients' factor while they are stored; by default, 128."""
    dynamic_loss_scale: bool = False
    """An overflow halves the loss scale, and a stretch without one doubles it."""
    num_of_not_nan_iter_th: Count = 1000
    """The length of that stretch, in steps."""
    keep_batchnorm_fp32: bool = True
    """In half precision, what batch normalization keeps stays float32."""
    plugins: tuple[str, ...] = ()
    """Python files or modules that register types. They are imported only where that is allowed."""

    type: str | None = None
    """Ignored."""
    tensor_type: str | None = None
    """Ignored, as in NNTrainer; see `model_tensor_type`."""
    tensor_format: Literal["NCHW", "NHWC"] = "NCHW"
    """Ignored, as in NNTrainer's INI files: shapes are always `channel:height:width`."""
    memory_optimization: bool = True
    """Ignored: it tunes NNTrainer's runtime."""
    fsu: bool = False
    """Ignored: it tunes NNTrainer's runtime; see `memory_budget`."""
    fsu_path: str | None = None
    """Ignored: it tunes NNTrainer's runtime."""
    fsu_lookahead: Annotated[int, AtLeast(0)] = 0
    """Ignored: it tunes NNTrainer's runtime."""

    structural: ClassVar[frozenset[str]] = frozenset(
        {"loss", "loss_name", "input_layers", "label_layers", "clip_grad_by_norm", "seed"}
        | {"model_tensor_type", "keep_batchnorm_fp32"}
    )
    """The keys that are fixed once a model is compiled."""

    retired: ClassVar[Mapping[str, str]] = {
        "minibatch": "write batch_size",
        "cost": "write 'loss = cross' or 'loss = mse'",
        "model": "write save_path",
        "model_path": "write save_path",
        **dict.fromkeys(
            ("memory_swap", "memory_swap_path", "memory_swap_lookahead"),
            "remove it; memory_budget limits the memory",
        ),
        **dict.fromkeys(
            ("optimizer", "learning_rate", "decay_rate", "decay_steps", "beta1", "beta2"),
            "it belongs to the optimizer",
        ),
    }
