"""A new head on a pretrained backbone, for pictures or for a column of texts."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from nntrain.data.ports import format_list
from nntrain.data.starter.columns import Use
from nntrain.data.starter.draft import Commented, Draft, Value
from nntrain.data.tables.text import FileTokenizer
from nntrain.errors import DataError, note

_FEATURES = Commented("features", "where the checkpoint's own classifier would read")


def propose_images(draft: Draft, count: int) -> None:
    assert draft.backbone
    draft.layer(
        "base",
        backbone=draft.backbone.name,
        output_layer=_FEATURES,
        trainable=Commented(False, "true tunes it all; then lower the rate to 0.0001"),
    )
    draft.head(classes=True, dropout=0)
    draft.train(count, loss="cross", rate=0.003, steps=600, epochs=(10, 50))


def text_column(draft: Draft, uses: Mapping[str, Use], cells: Mapping[str, list[str]]) -> str:
    """The column with the most text, which is all that the backbone reads."""
    names = [name for name, use in uses.items() if use in ("text", "category", "many values")]
    if not names:
        raise DataError(f"the backbone reads text, and {draft.sets['train']} has no such column")
    text = max(names, key=lambda name: sum(map(len, cells[name])))
    if others := [repr(name) for name in uses if name != text]:
        note(f"the backbone reads only the column {text!r}, and not {format_list(others)}")
    return text


def propose_text(
    draft: Draft, texts: Sequence[str], count: int, *, classes: bool, loss: Value
) -> None:
    assert draft.backbone
    name, tokenizer, limit = draft.backbone
    lengths = list(map(len, FileTokenizer(tokenizer).numbers(texts, limit)))
    length = min(8 * math.ceil(np.quantile(lengths, 0.95) / 8), limit)
    draft.layer(
        "base",
        backbone=name,
        input_shape=Commented(length, "tokens; longer texts are cut"),
        output_layer=_FEATURES,
        trainable=True,
    )
    draft.head(classes=classes, dropout=0.1)
    draft.train(count, loss=loss, rate=0.00005, steps=200, epochs=(2, 15), keep_best=True)
