"""Models for the rows of a table. `tools/compare_tables` measures the choices made here."""

import math
from collections.abc import Sequence

from nntrain.data.starter.draft import Commented, Draft, Value
from nntrain.data.tables.features import Column

_ROW = {"type": "input", "input_shape": Commented("auto", "a category takes one value each")}
_MOST_WAVES = 256
"""A wide table gets fewer frequencies for each number, to stay near this many in all."""


def small_model(draft: Draft, count: int, *, classes: bool, loss: Value) -> None:
    """Plain dense layers, which suit int8 and microcontrollers."""
    draft.layer("row", **_ROW)
    # On few rows, a second layer and weak weight decay would overfit.
    few = count < 2000
    for number in (1,) if few else (1, 2):
        draft.layer(f"hidden{number}", type="fully_connected", unit=128, activation="relu")
    draft.head(classes=classes, dropout=0.2 if few else 0.1)
    draft.train(
        count,
        loss=loss,
        rate=0.01 if few else 0.005,
        decay=round(min(max(200 / count, 0.01), 0.5), 2),
        steps=4000,
        keep_best=not few,
        epochs=(15, max(60, 2000 // count)),
    )


def accurate_model(
    draft: Draft, count: int, inputs: Sequence[Sequence[Column]], *, classes: bool, loss: Value
) -> None:
    """An ensemble on embedded numbers. Each input after the first is one large category."""
    row, *categories = inputs
    few = count < 700
    parts = ["row"]
    draft.layer("row", **_ROW)
    if numbers := sum(column.width for column in row if column.is_numeric):
        parts = ["numbers"]
        draft.layer(
            "numbers",
            type="periodic_embedding",
            columns=Commented("auto", "those that hold numbers"),
            frequencies=min(max(_MOST_WAVES // numbers, 1), 4 if few else 8),
            max_frequency=3 if few else 10 if count < 2000 else 30,
        )
    names = category_inputs(len(categories))
    for name, (column,) in zip(names, categories):
        draft.layer(name, type="input", input_shape=Commented("1:1:1", column.name))
        size = Commented(len(column.values) + 1, "its categories, and one for all others")
        draft.layer(f"{name}_vector", type="embedding", in_dim=size, out_dim=8, padding_index=0)
        parts.append(f"{name}_vector")
    if categories:
        draft.layer("all", type="concat", input_layers=parts, axis=3)
    # Only a large validation set picks a better epoch than the last. Without that choice, noisy
    # classes would be learned by heart. Mixup prevents it best, but cannot blend indices.
    large, input_dropout = count >= 10_000, 0.0
    if classes and not large:
        input_dropout = 0.2 if categories else 0.1 if count < 2000 else 0
        draft.data["mixup"] = None if categories else Commented(0.2, "blends rows; 0 turns it off")
    if input_dropout:
        draft.layer("dropout", type="dropout", dropout_rate=input_dropout)
    draft.layer(
        "hidden",
        type="ensemble",
        members=Commented(8, "a prediction runs them all; see new --small"),
        depth=2,
        unit=128 if few else 256,
        dropout_rate=None if input_dropout else 0.2 if classes and large else 0.1,
    )
    draft.head(classes=classes, dropout=0)
    keep_best = large and Commented(True, "ends with the epoch that validates best")
    draft.plan(
        {
            "loss": loss,
            "epochs": min(max(math.ceil(2_000_000 / count), 5), 100),
            "batch_size": min(max(2 ** round(math.log2(count / 10)), 4), 256),
            "keep_best": keep_best or None,
            "input_layers": ["row", *names] if categories else None,
        },
        {"type": "adamw", "beta2": 0.99, "weight_decay": 0.1},
        {"type": "one_cycle", "max_learning_rate": 0.01, "pct_start": 0.1},
    )


def category_inputs(count: int) -> list[str]:
    return [f"category{number + 1}" for number in range(count)]
