"""A run's metrics as lines of JSON, the same that `train --json` prints."""

import json
import math
from pathlib import Path

from nntrain.errors import FormatError, Origin
from nntrain.training.history import Record, to_json

METRICS = "metrics.jsonl"
"""The log in a run's folder."""


def log_line(record: Record) -> str:
    return json.dumps(to_json(record)) + "\n"


def read_metrics(path: Path) -> list[Record]:
    """Read the epochs from a run's folder, or from a file with the output of `train --json`."""
    path = path / METRICS if path.is_dir() else path
    records, hint = [], "name a run's folder, or a file with the output of train --json"
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except OSError as error:
        raise FormatError(f"cannot read it: {error.strerror}; {hint}", Origin(str(path))) from None
    except UnicodeDecodeError:
        raise FormatError(f"this is not UTF-8 text; {hint}", Origin(str(path))) from None
    for number, line in enumerate(lines, 1):
        try:
            values = json.loads(line.strip() or "{}").items()
            records.append({key: math.nan if x is None else float(x) for key, x in values})
        except (ValueError, TypeError, AttributeError):
            if line.endswith("\n"):  # The last line of a run in progress may be half written.
                message = f"this is not an epoch's metrics; {hint}"
                raise FormatError(message, Origin(str(path), number)) from None
    if epochs := [record for record in records if {"epoch", "loss"} <= record.keys()]:
        return epochs
    raise FormatError(f"it holds no finished epoch; {hint}", Origin(str(path)))
