"""Writing a model as stand-alone C."""

from collections.abc import Mapping
from typing import NamedTuple

from nntrain import formats
from nntrain.api.arguments import PathLike, as_path
from nntrain.api.model import Model, learner_of
from nntrain.api.properties import state_of
from nntrain.errors import ConfigError, FormatError, Origin, located


class CReport(NamedTuple):
    """What the C form of a model needs."""

    flash: int
    """The bytes of its constants. The size of its code depends on the compiler."""
    ram: int
    """The bytes of its struct. It has no static data, and needs under 1 KB of stack."""
    multiply_adds: int
    """In the matrix products and convolutions of one prediction."""
    layer_errors: Mapping[str, float] | None = None
    """With `int8`, as in `Int8Report`. It is empty without a training set."""
    float_layers: tuple[str, ...] | None = None
    """With `int8`, the layers that compute in float32."""


def export_c(
    model: Model,
    path: PathLike,
    *,
    train: bool = False,
    raw: bool = False,
    max_classes: int | None = None,
    int8: bool = False,
) -> CReport:
    """Write `NAME.c` and, beside it, `NAME.h`, which predict with no library.

    - `train` adds the functions that train, save and load.
    - `raw` adds the decoding of sounds, pictures or a table's rows.
    - `max_classes` lets the classifier grow on the device, up to so many classes.
    - `int8` computes in integers, calibrated on the training set where the model has no ranges of
      its own, and takes and gives `int8_t`. With `train`, the layers that train stay in float32.
    """
    from nntrain.interop.c import export, spelling
    from nntrain.interop.quantization.calibration import quantized
    from nntrain.interop.quantization.losses import by_layer
    from nntrain.training.on_device import hand_over, on_int8_backbone

    path, learner = as_path(path), learner_of(model)
    if max_classes is not None and not train:
        raise ConfigError("only a model that trains can grow; add --train, or train=True")
    with state_of(model).exclusive(), located(Origin(str(path))):
        if path.suffix.lower() != ".c":
            raise FormatError(
                "the name of C source must end in .c; its header is written beside it"
            )
        name = spelling.prefix_of(path.stem)
        network, contents, training = (
            hand_over(learner, max_classes) if train else (*learner.snapshot("c"), None)
        )
        if int8 and training:
            network, contents, training = on_int8_backbone(network, contents, training)
        elif int8:
            network, contents = quantized(network, contents)
        files = export.encode(name, network, contents, training, raw, int8)
        losses = by_layer(network, contents) if int8 else (None, None)
    with formats.replacing(path) as source, formats.replacing(path.with_suffix(".h")) as header:
        source.write_text(files.source, encoding="ascii")
        header.write_text(files.header, encoding="ascii")
    return CReport(files.flash, files.ram, files.multiply_adds, *losses)
