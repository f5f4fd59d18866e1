"""What a run measured."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

Record = dict[str, float]
"""Metrics by name. One that is undefined is NaN."""

NOT_METRICS = ("epoch", "seconds", "learning_rate")
"""The keys of an epoch's record that say nothing about how good the model is."""


def to_json(record: Record) -> dict[str, float | None]:
    """Replace what is not finite with None, since JSON has no NaN."""
    return {key: x if math.isfinite(x) else None for key, x in record.items()}


def from_json(values: Mapping[str, float | None]) -> Record:
    return {key: math.nan if x is None else x for key, x in values.items()}


@dataclass
class History:
    """Each key of the records is an attribute: `history.loss` lists each epoch's loss."""

    records: list[Record] = field(default_factory=list)
    """One for each epoch, with the keys of `nntrain train --json`. A resumed run has them all."""
    test: Record = field(default_factory=dict)
    """`test_loss` and the like, if there is a test set."""
    kept: Record = field(default_factory=dict)
    """The record of the epoch whose weights the run ended with."""

    def __getattr__(self, key: str) -> list[float]:
        records = self.__dict__.get("records", [])
        if key.startswith("_") or (records and not any(key in record for record in records)):
            raise AttributeError(f"the run did not measure {key!r}")
        return [record.get(key, math.nan) for record in records]
