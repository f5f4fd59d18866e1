"""Opening the checkpoints of other libraries and the model files of other runtimes."""

from collections.abc import Iterable, Mapping, Sequence

from nntrain import files
from nntrain.api.arguments import Source, as_list, as_source
from nntrain.api.model import Model, learner_of
from nntrain.api.properties import state_of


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
    """Open a checkpoint, or an ONNX, TFLite, MindSpore Lite or Bolt file, ready to train.

    - `loss` is any that `[Model]` takes. `cross` suits logits and probabilities alike.
    - `input_shape` is that of one sample, for every input, or a dict of shapes by input.
    - `output_layer`, a dense or convolutional layer, starts anew with `output_size` outputs. It
      defaults to the last such layer. On a checkpoint, `output_size` alone gives a new classifier.
    - `freeze` names layers that keep their weights and statistics; `*` stands for anything.
    - `fp16` trains in half precision.
    - `overrides` are `SECTION.KEY=VALUE` strings, as for `--set`.
    """
    model, source = Model(), as_source(source)
    contents = files.read_imported(
        source,
        as_list(overrides),
        loss=loss,
        batch_size=batch_size,
        input_shape=input_shape,
        output_layer=output_layer,
        output_size=output_size,
        freeze=freeze,
        fp16=fp16,
    )
    state_of(model).adopt(contents, source)
    learner_of(model)
    return model
