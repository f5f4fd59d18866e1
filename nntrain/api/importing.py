"""Opening the model files of other runtimes."""

from collections.abc import Iterable, Mapping, Sequence

from nntrain import files
from nntrain.api.model import Model, Source, as_source


def import_model(
    source: Source,
    *,
    loss: str | None = None,
    batch_size: int | None = None,
    input_shape: str | Sequence[int] | Mapping[str, str | Sequence[int]] | None = None,
    output_layer: str | None = None,
    output_size: int | None = None,
    freeze: str | Sequence[str] = (),
    fp16: bool = False,
    overrides: Iterable[str] = (),
) -> Model:
    """An ONNX, TFLite, MindSpore Lite or Bolt file as a model, compiled and ready to train.

    - `loss` is any that `[Model]` takes. `cross` suits logits and probabilities alike.
    - `input_shape` is that of one sample, for every input, or a dict of shapes by input.
    - `output_layer`, a dense or convolutional layer, starts anew with `output_size` outputs. It
      defaults to the last such layer.
    - `freeze` names layers that keep their weights and statistics; `*` stands for anything.
    - `fp16` trains in half precision.
    - `overrides` are `SECTION.KEY=VALUE` strings, as for `--set`.
    """
    model = Model()
    model._adopt(
        files.read_foreign(
            as_source(source),
            [overrides] if isinstance(overrides, str) else list(overrides),
            loss=loss,
            batch_size=batch_size,
            input_shape=input_shape,
            output_layer=output_layer,
            output_size=output_size,
            freeze=freeze,
            fp16=fp16,
        )
    )
    return model
