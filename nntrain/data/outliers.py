"""Finding a value so far from all others that standardizing would make those equal."""

import numpy as np

from nntrain.data.ports import Port, Rows, chunks, find_invalid
from nntrain.data.samples import Selection
from nntrain.data.scaling import Scaling
from nntrain.errors import Origin, warn

_LEAST_SPREAD = 1e-6
"""Of the middle half of standardized values. Below it, float32 barely tells them apart."""


def warn_of_outlier(
    values: Rows, rows: Selection, scaling: Scaling, port: Port, origin: Origin
) -> None:
    """Only the first few samples are read, unless their spread is suspiciously small."""
    first = next(chunks(rows[:64], port.size))
    ordered = np.sort(values[first].reshape(-1, *port.shape).astype(np.float64), axis=0)
    quarter = len(first) // 4
    spread = (ordered[-1 - quarter] - ordered[quarter]) / scaling.deviation
    squeezed = (spread > 0) & (spread < _LEAST_SPREAD)
    if not (quarter and squeezed.any()):
        return
    limit = np.where(squeezed, scaling.deviation, np.inf)
    middle = ordered[len(first) // 2]
    if bad := find_invalid(values, lambda x: abs(x - middle.ravel()) <= limit.ravel(), rows):
        warn(
            f"{port} gets {bad[1]:g} in sample {bad[0]} (counted from 0), which is so far from the "
            "other values that standardizing makes them all equal; correct or remove it",
            origin,
        )
