"""What TFLite's runtimes cannot run, of the operators that an export may hold."""

from collections.abc import Mapping, Sequence

from nntrain.errors import note, warn
from nntrain.interop.tflite.schema import Flat

MOST_CONCATENATED = 10
"""The most inputs of a CONCATENATION in TFLite Micro."""

_LACKING = 0
_MICRO_AXES = {
    "POW": _LACKING,
    **dict.fromkeys(("TRANSPOSE", "PAD", "PADV2", "BATCH_MATMUL"), 5),
    "STRIDED_SLICE": 4,
    "CONCATENATION": 6,
}
_LITERT_AXES = {
    **dict.fromkeys(("PAD", "PADV2", "CONCATENATION", "FULLY_CONNECTED", "BATCH_MATMUL"), 6),
    **dict.fromkeys(("SOFTMAX", "SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN"), 6),
}


def report_unsupported(flat: Flat, layers: Sequence[str]) -> None:
    """Name the operators that a runtime cannot run. `layers` has each operator's layer."""
    if listed := _beyond(_LITERT_AXES, flat, layers):
        warn(f"LiteRT cannot run {listed}; reshape their inputs to fewer axes")
    if listed := _beyond(_MICRO_AXES, flat, layers):
        note(f"TFLite Micro cannot run {listed}; for a microcontroller, replace those layers")


def _beyond(most_axes: Mapping[str, int], flat: Flat, layers: Sequence[str]) -> str:
    """List the operators that have more axes than a runtime takes."""
    found = []
    for operator, layer in zip(flat.operators, layers, strict=True):
        kind, rank = flat.kind(operator), len(flat.shape(operator.outputs[0]))
        if rank > most_axes.get(kind, rank):
            axes = "" if most_axes[kind] == _LACKING else f" on {rank} axes"
            found.append(f"{kind}{axes} (in {layer!r})")
    return "; ".join(dict.fromkeys(found))
