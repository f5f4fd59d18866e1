"""What a run measured."""

from dataclasses import dataclass, field

Record = dict[str, float]


@dataclass
class History:
    """Each key of the records is an attribute: `history.loss` is a list, one float an epoch."""

    records: list[Record] = field(default_factory=list)
    """One for each epoch, with the keys of `nntrain train --json`."""
    test: Record = field(default_factory=dict)
    """`test_loss` and the like, if there is a test set."""

    def __getattr__(self, key: str) -> list[float]:
        records = self.__dict__.get("records", [])
        if key.startswith("_") or (records and key not in records[0]):
            raise AttributeError(f"the run did not measure {key!r}")
        return [record[key] for record in records]
