"""NNTrainer's `.bin` file: nameless float32 weights, Adam's moments, and two counters."""

import struct
from pathlib import Path

import numpy as np

from nntrain.errors import FormatError
from nntrain.formats.atomic import replacing
from nntrain.formats.contents import Contents, Progress
from nntrain.graph import Array
from nntrain.network import Network

_TAG = b"adam"
_COUNTERS = struct.Struct("<II")


def write(path: Path, network: Network, contents: Contents) -> None:
    progress = contents.progress
    with replacing(path) as temporary, temporary.open("wb") as file:
        for name in network.trace.weights:
            file.write(contents.weights[name].astype("<f4", copy=False).tobytes())
        if progress and progress.moments:
            file.write(_TAG)
            for name in _trained(network):
                file.writelines(
                    x.astype("<f4", copy=False).tobytes() for x in progress.moments[name]
                )
        if progress:
            file.write(_COUNTERS.pack(progress.epochs % 2**32, progress.steps % 2**32))


def read(content: bytes, network: Network) -> Contents:
    infos, position = network.trace.weights, 0

    def take(name: str) -> Array:
        nonlocal position
        spec = infos[name].value.spec
        position += 4 * spec.size
        return np.frombuffer(content, "<f4", spec.size, position - 4 * spec.size).reshape(
            spec.shape
        )

    size = 4 * sum(info.value.spec.size for info in infos.values())
    tail, tagged = len(content) - size, content[size : size + 4] == _TAG
    # With other layers frozen, a file has more or fewer moments than this model would.
    if not (
        tail in (0, _COUNTERS.size) or (tagged and tail % 8 == 4 and 12 <= tail <= 12 + 2 * size)
    ):
        raise FormatError(
            f"it has {len(content):,} bytes ({_weights_in(content):,} weights), but this model's "
            f"{size // 4:,} weights take {size:,}; use the layers that it was saved from"
        )
    weights, moments = {name: take(name) for name in infos}, {}
    if tagged and tail == 12 + 8 * sum(infos[name].value.spec.size for name in _trained(network)):
        position += len(_TAG)
        moments = {name: (take(name), take(name)) for name in _trained(network)}
    progress = Progress(*_COUNTERS.unpack(content[-8:]), moments) if tail else None  # type: ignore[call-arg]
    return Contents(weights=weights, complete=True, trained=True, progress=progress)


def _trained(network: Network) -> list[str]:
    return [name for name, info in network.trace.weights.items() if info.trained]


def _weights_in(content: bytes) -> int:
    """A guess at how many weights a file holds, for a message."""
    tag = content.find(_TAG)
    if tag >= 0 and tag % 4 == 0:
        return tag // 4
    has_counters = len(content) >= 8 and max(_COUNTERS.unpack(content[-8:])) < 2**23
    return len(content) // 4 - 2 * has_counters
