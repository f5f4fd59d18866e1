"""What a run measured."""

from dataclasses import dataclass, field

Record = dict[str, float]
"""Figures by name. One that is undefined is NaN."""


@dataclass
class History:
    """Each key of the records is an attribute: `history.loss` is a list, one float an epoch."""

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
        return [record.get(key, float("nan")) for record in records]

    def _repr_html_(self) -> str:
        from html import escape

        keys = list(dict.fromkeys(key for record in self.records for key in record))
        head = "".join(f"<th>{escape(key)}</th>" for key in keys)
        rows = zip(*(getattr(self, key) for key in keys))
        body = "".join(f"<tr>{''.join(f'<td>{x:.6g}</td>' for x in row)}</tr>" for row in rows)
        test = ", ".join(f"{key} {value:.6g}" for key, value in self.test.items())
        return f"<table><tr>{head}</tr>{body}</table><p>{escape(test)}</p>"
