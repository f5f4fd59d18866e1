"""NNTrainer's `.bin` file: weights without names, then Adam's moments and two counters."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nntrain.errors import FormatError, note
from nntrain.formats.atomic import replacing
from nntrain.formats.contents import Contents, Progress, check_finite
from nntrain.graph import Array, Spec
from nntrain.network import Network

_TAG = b"adam"
_COUNTERS = struct.Struct("<II")
_HALF, _SINGLE = np.dtype("<f2"), np.dtype("<f4")
_SUBNORMAL = 2**23
"""Bits that are below this as an integer are a subnormal float32: a counter, not a weight."""


def write(path: Path, network: Network, contents: Contents) -> None:
    check_finite(network, contents)
    progress = contents.progress
    with replacing(path) as temporary, temporary.open("wb") as file:
        for name in network.trace.weights:
            file.write(_to_bytes(name, contents.weights[name], _weight_type(network)))
        if progress and progress.moments:
            file.write(_TAG)
            for name in _trained_weights(network):
                file.writelines(
                    x.astype("<f4", copy=False).tobytes() for x in progress.moments[name]
                )
        if progress:
            file.write(_COUNTERS.pack(progress.epochs % 2**32, progress.steps % 2**32))


def _weight_type(network: Network) -> np.dtype[Any]:
    return _HALF if network.settings.model_tensor_type.startswith("FP16") else _SINGLE


def _to_bytes(name: str, weight: Array, dtype: np.dtype[Any]) -> bytes:
    if dtype == _HALF and np.abs(weight[np.isfinite(weight)]).max(initial=0) > np.finfo(dtype).max:
        raise FormatError(f"{name} is too large for an FP16 .bin file; save as .safetensors")
    return weight.astype(dtype, copy=False).tobytes()


def read(content: bytes, network: Network) -> Contents:
    infos = network.trace.weights
    try:
        return _read(content, network, {name: info.value.spec for name, info in infos.items()})
    except FormatError:
        # The file may come from the same layers without LoRA, and so lack the adapters' weights.
        base = {name: info.value.spec for name, info in infos.items() if not info.optional}
        if len(base) < len(infos):
            with suppress(FormatError):
                weights = _read(content, network, base).weights
                note("the file has no LoRA weights, so those stay as they are")
                return Contents(weights=weights, trained=True)
        raise


def _read(content: bytes, network: Network, specs: Mapping[str, Spec]) -> Contents:
    count, position = sum(spec.size for spec in specs.values()), 0

    def take(name: str, dtype: np.dtype[Any]) -> Array:
        nonlocal position
        values = np.frombuffer(content, dtype, specs[name].size, position)
        position += values.nbytes
        return values.reshape(specs[name].shape).astype(np.float32, copy=False)

    # A half-precision model may also start from a file of single-precision weights.
    own = _weight_type(network)
    dtype = next((each for each in (own, _SINGLE) if _has_weight_count(content, count, each)), None)
    if dtype is None:
        raise FormatError(
            f"it has {len(content):,} bytes ({_estimate_weight_count(content, own):,} weights), "
            f"but this model's {count:,} weights take {count * own.itemsize:,}; use the layers "
            "that it was saved from"
        )
    weights, moments = {name: take(name, dtype) for name in specs}, {}
    if broken := next((name for name, x in weights.items() if np.isnan(x).any()), None):
        raise FormatError(f"{broken} holds NaN, so it is corrupt or no .bin file; use another copy")
    tail = len(content) - position
    trained = [name for name in _trained_weights(network) if name in specs]
    if tail == 12 + 8 * sum(specs[name].size for name in trained):
        position += len(_TAG)
        moments = {name: (take(name, _SINGLE), take(name, _SINGLE)) for name in trained}
    progress = Progress(*_counters(content), moments) if tail else None
    return Contents(weights=weights, complete=True, trained=True, progress=progress)


def _has_weight_count(content: bytes, count: int, dtype: np.dtype[Any]) -> bool:
    """Whether the file is `count` weights and a valid ending, judged mostly by its length."""
    size = count * dtype.itemsize
    tail, (epochs, steps) = len(content) - size, _counters(content)
    if tail == 0:  # A file with counters and two weights too few has this length too.
        return not (0 < epochs < _SUBNORMAL and 0 < steps < _SUBNORMAL and epochs <= steps + 1)
    if tail == _COUNTERS.size:
        return epochs < _SUBNORMAL
    # With other layers frozen, a file has more or fewer moments than this model would.
    return content[size : size + 4] == _TAG and tail % 8 == 4 and 12 <= tail <= 12 + 8 * count


def _counters(content: bytes) -> tuple[int, int]:
    return _COUNTERS.unpack(content[-8:].rjust(8, b"\xff"))


def _trained_weights(network: Network) -> list[str]:
    return [name for name, info in network.trace.weights.items() if info.trained]


def _estimate_weight_count(content: bytes, dtype: np.dtype[Any]) -> int:
    """Estimate how many weights a file holds, for an error message."""
    size = content.find(_TAG)
    if size < 0 or size % dtype.itemsize:
        size = len(content) - _COUNTERS.size * (max(_counters(content)) < _SUBNORMAL)
    return size // dtype.itemsize
