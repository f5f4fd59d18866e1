"""Our own model file: safetensors, with the layers and the preprocessing in its metadata."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from nntrain.config import parse_ini, render_ini
from nntrain.data import Preprocessing
from nntrain.errors import FormatError, Origin
from nntrain.formats.atomic import replacing
from nntrain.formats.contents import Contents
from nntrain.graph import Array
from nntrain.network import Description, Network

VERSION = 1

_OURS = "nntrain."
_NOT_A_WEIGHT = "@"  # No layer's name starts with it.
_ABOUT_ONE_RUN = (
    "save_path",
    "save_best_path",
    "checkpoint",
    "checkpoint_steps",
    "tensorboard",
    "weights",
)
"""A model that was passed on must not read or write its maker's paths."""


def recognizes(head: bytes) -> bool:
    return head[8:9] == b"{" and head[5:8] == b"\0\0\0"


def write(path: Path, network: Network, contents: Contents) -> None:
    description = network.description
    # Nor must it assume its maker's cores, unless it is to go on to the same bits.
    local = _ABOUT_ONE_RUN if contents.metadata else (*_ABOUT_ONE_RUN, "threads")
    description = replace(description, model=description.model.without(*local))
    ours = {
        **contents.metadata,
        "version": str(VERSION),
        "model": render_ini(description.canonical(folder=None)),
        "trained": json.dumps(contents.trained),
    }
    if contents.preprocessing:
        ours["preprocessing"] = contents.preprocessing.to_json()
    named = {**contents.weights, **{_NOT_A_WEIGHT + name: x for name, x in contents.arrays.items()}}
    # safetensors writes wrong values, in silence, for an array that is not contiguous.
    tensors = {name: np.asarray(array, order="C") for name, array in named.items()}
    ours["checksum"] = _checksum(tensors, ours)
    with replacing(path) as temporary:
        try:
            safetensors.numpy.save_file(tensors, temporary, {_OURS + k: v for k, v in ours.items()})
        except SafetensorError as error:
            raise OSError(str(error)) from None


def read(source: Path | bytes, origin: Origin) -> Contents:
    """A file of another maker gives its tensors as weights, and no description."""
    tensors, metadata = _load(source)
    if not (ours := _ours(metadata)):
        return Contents(weights=tensors, trained=True)
    if (version := ours.get("version")) != str(VERSION):
        raise FormatError(
            f"it has format version {version}, and this nntrain reads {VERSION}; upgrade nntrain"
        )
    if ours.pop("checksum", None) != _checksum(tensors, ours):
        raise FormatError("it is corrupt: its checksum does not match; use another copy")
    del ours["version"]
    preprocessing = ours.pop("preprocessing", None)
    return Contents(
        Description.of(parse_ini(ours.pop("model", "").encode(), origin), origin),
        {name: x for name, x in tensors.items() if not name.startswith(_NOT_A_WEIGHT)},
        complete=True,
        trained=ours.pop("trained", None) == "true",
        preprocessing=Preprocessing.from_json(preprocessing) if preprocessing else None,
        metadata=ours,
        arrays={name[1:]: x for name, x in tensors.items() if name.startswith(_NOT_A_WEIGHT)},
    )


def read_metadata(path: Path) -> dict[str, str]:
    """Without the tensors, and so unchecked."""
    with _decoding(), safe_open(path, "numpy") as file:
        return _ours(file.metadata() or {})


def _ours(metadata: Mapping[str, str]) -> dict[str, str]:
    return {k.removeprefix(_OURS): text for k, text in metadata.items() if k.startswith(_OURS)}


def _load(source: Path | bytes) -> tuple[dict[str, Array], dict[str, str]]:
    with _decoding():
        if isinstance(source, Path):
            with safe_open(source, "numpy") as file:
                return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
        tensors = safetensors.numpy.load(source)  # It checks the header, but gives no metadata.
        header = json.loads(source[8 : 8 + int.from_bytes(source[:8], "little")])
        return tensors, header.get("__metadata__") or {}


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FormatError(f"cannot read it: {error.strerror or error}; check the path") from None
    except (SafetensorError, TypeError, KeyError, ValueError) as error:
        raise FormatError(
            f"it is cut short, corrupt, or no safetensors file ({error}); use another copy"
        ) from None


def _checksum(tensors: Mapping[str, Array], metadata: Mapping[str, str]) -> str:
    layout = {name: [x.dtype.str, x.shape] for name, x in tensors.items()}
    crc = zlib.crc32(json.dumps([metadata, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
