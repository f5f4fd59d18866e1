"""The `[Model]` section."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from nntrain.config import (
    AtLeast,
    AtMost,
    ByteSize,
    Count,
    Fraction,
    InputPath,
    Name,
    NonNegative,
    OutputPath,
    Positive,
    PropertyError,
)
from nntrain.config.plugins import Plugin
from nntrain.errors import suggest
from nntrain.layers.losses import ClassWeights
from nntrain.metrics import METRICS

TensorType = Literal["FP32-FP32", "FP32-FP16", "FP16-FP32", "FP16-FP16", "BF16-BF16"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How the layers are put together, and how they are trained."""

    loss: Name | None = None
    """A loss for every last layer: `cross`, after a softmax or sigmoid, or a loss layer's type."""
    class_weights: ClassWeights = ()
    """If `loss` is a cross-entropy, a factor for each class, or `balanced` to even them out."""
    loss_name: tuple[str, ...] = ("_loss_fn",)
    """A layer whose name holds one of these fragments is a loss: its output is minimized."""
    input_layers: tuple[Name, ...] = ()
    """The order of the model's inputs."""
    label_layers: tuple[Name, ...] = ()
    """The order of the model's labels and outputs."""
    clip_grad_by_norm: NonNegative | None = None
    """Sets `clip_grad_by_norm` in every layer."""
    seed: Annotated[int, AtLeast(0)] = 0
    """Seeds the initial weights, the order of samples and all other random numbers."""
    weights: InputPath | None = None
    """Loads this file's weights by name. Those that do not fit are initialized, with a note."""
    lora: tuple[str, ...] = ()
    """Patterns for the `fully_connected` layers that get a LoRA adapter. The rest is frozen."""
    lora_rank: Count = 8
    """The rank of those adapters."""
    lora_alpha: Positive | None = None
    """Scales their outputs by `lora_alpha / lora_rank`; without it, by 1."""
    frozen_type: Literal["float32", "float16", "bfloat16"] = "float32"
    """The type in which frozen `fully_connected` and `embedding` layers keep their matrices."""

    epochs: Annotated[int, AtLeast(0)] = 1
    """The number of the last epoch, counted from the start of training."""
    batch_size: Count = 1
    """The number of samples in one step."""
    virtual_batch: int = 1
    """The number of steps whose gradients are averaged for one update; 1 or less turns it off."""
    virtual_batch_momentum: Fraction | None = None
    """Batch normalization's `momentum` in a virtual batch; by default, the k-th root of its own."""
    accumulate_gradients: bool = False
    """A session's steps add their gradients up, and leave it to the caller to apply them."""
    average_decay: Fraction = 0.0
    """Validates and saves a moving average of the weights, of which an update keeps this share."""
    drop_last: bool = False
    """Leaves out an epoch's last batch if it is smaller, as NNTrainer does."""
    continue_train: bool = False
    """A run continues from the epoch and optimizer state of the last run or a loaded `.bin`."""
    backend: Literal["numpy", "native"] = "numpy"
    """What runs the model: NumPy, or generated C, which is faster and needs a C compiler."""
    threads: Annotated[int, AtLeast(1), AtMost(1024)] | None = None
    """The most threads to use; by default, the cores that the process may use."""
    memory_budget: ByteSize | None = None
    """The most memory to plan for, such as `256MB`. Activations are recomputed to fit it."""
    feature_cache: ByteSize = ByteSize(256 << 20)  # noqa: RUF009, as it is an int
    """The most memory for caching frozen layers' outputs; `0MB` computes them in each epoch."""

    metrics: tuple[Name, ...] = ()
    """To report: `accuracy, topK, precision, recall, f1, auc, iou, dice, mae, rmse, r2`."""
    monitor: Name | None = None
    """The metric that picks the best epoch: a key of `train --json`, such as `valid_r2`."""
    patience: Count | None = None
    """The run stops after this many epochs in which `monitor` did not improve."""
    keep_best: bool | None = None
    """The run ends with the weights of its best epoch; by default, if there is a `patience`."""

    save_path: OutputPath | None = None
    """The weights are written here after each epoch."""
    save_best_path: OutputPath | None = None
    """The weights are written here after each epoch that is the best so far."""
    checkpoint: OutputPath | None = None
    """All that `--resume` needs is written here; by default, into the run's folder."""
    checkpoint_steps: Count | None = None
    """A checkpoint is written at this interval of steps, as well as after each epoch."""
    tensorboard: OutputPath | None = None
    """A folder for TensorBoard's logs of each epoch."""

    model_tensor_type: TensorType = "FP32-FP32"
    """The types of weights and of activations. Half precision saves memory, not time."""
    loss_scale: Positive = 128.0
    """In half precision, gradients are multiplied by this while they are stored."""
    dynamic_loss_scale: bool = False
    """An overflow halves the loss scale, and a run of updates without one doubles it."""
    num_of_not_nan_iter_th: Count = 1000
    """The number of updates without an overflow after which the loss scale doubles."""
    keep_batchnorm_fp32: bool = True
    """In half precision, batch normalization still saves its activations in float32."""
    quantize: Literal["int8", "int4"] | bool | None = None
    """Trains through rounding: to `int8`, or weights alone to `int4`. False turns all of it off."""
    plugins: tuple[Plugin, ...] = ()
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
        | {"weights", "model_tensor_type", "keep_batchnorm_fp32", "quantize"}
        | {"class_weights"}
        | {"lora", "lora_rank", "lora_alpha", "frozen_type"}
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

    def __post_init__(self) -> None:
        for name in self.metrics:
            if name not in METRICS and not re.fullmatch(r"top_?[1-9][0-9]{0,8}", name):
                hint = suggest(name, [*METRICS, "top5"])
                raise PropertyError("metrics", f"there is no metric {name!r}; {hint}")
        if self.accumulate_gradients and self.virtual_batch > 1:
            message = "a virtual batch applies the gradients that accumulate_gradients would keep"
            raise PropertyError("virtual_batch", f"{message}; turn one of them off")
        if self.checkpoint and self.checkpoint in (self.save_path, self.save_best_path):
            message = "the weights are saved there too; choose another path"
            raise PropertyError("checkpoint", message)

    @property
    def kept_type(self) -> Literal["float16", "bfloat16"] | None:
        """In half precision, the type of the activations that are saved for the backward pass."""
        activations = self.model_tensor_type[-4:]
        return None if activations == "FP32" else "float16" if activations == "FP16" else "bfloat16"

    @property
    def keeps_best(self) -> bool:
        return self.patience is not None if self.keep_best is None else self.keep_best

    @property
    def written_paths(self) -> list[Path]:
        return [path for path in (self.save_path, self.save_best_path, self.checkpoint) if path]

    def differences(self, other: "Settings") -> set[str]:
        return {f.name for f in fields(self) if getattr(self, f.name) != getattr(other, f.name)}
