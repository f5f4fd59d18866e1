"""Our own model file: safetensors, with the layers and the preprocessing in its metadata."""

import json
import zlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from nntrain.config import Section, parse_ini, render_ini
from nntrain.data import Preprocessing
from nntrain.errors import FormatError, Origin
from nntrain.formats.atomic import replacing
from nntrain.formats.contents import Contents, check_finite
from nntrain.graph import Array
from nntrain.network import Description, Network

VERSION = 1

_PREFIX = "nntrain."
_EXTRA_PREFIX = "@"  # It marks tensors that are not weights. No layer's name starts with it.
_PATH_KEYS = ("save_path", "save_best_path", "checkpoint", "tensorboard", "weights")
"""These keys are not saved: a model that is passed on must not use its author's paths."""
_RUN_KEYS = ("backend", "threads", "checkpoint_steps")
"""These keys are saved only in a checkpoint, from which a run is resumed."""
_NUMPY_TYPES = {"BOOL", "F16", "F32", "F64", *(f"{k}{n}" for k in "IU" for n in (8, 16, 32, 64))}


def recognizes(head: bytes) -> bool:
    return head[8:9] == b"{" and head[5:8] == b"\0\0\0"


def write(path: Path, network: Network, contents: Contents) -> None:
    check_finite(network, contents)
    description = network.description
    local = _PATH_KEYS if contents.metadata else (*_PATH_KEYS, *_RUN_KEYS)
    description = replace(description, model=description.model.without(*local))
    ours = {
        **contents.metadata,
        "version": str(VERSION),
        "model": render_ini(description.canonical(folder=None)),
        "trained": json.dumps(contents.trained),
    }
    if contents.preprocessing:
        ours["preprocessing"] = contents.preprocessing.to_json()
    if contents.checkpoint:
        ours["checkpoint"] = contents.checkpoint.as_posix()
    # Weights that are kept in 16 bits are widened as they are read, so no dict may hold them all.
    extras = {_EXTRA_PREFIX + name: x for name, x in contents.arrays.items()}
    named = ChainMap(extras, cast(dict[str, Array], contents.weights))
    with replacing(path) as temporary, temporary.open("wb") as file:
        _store(file, named, ours)


def _store(file: BinaryIO, tensors: Mapping[str, Array], ours: Mapping[str, str]) -> None:
    """Write the safetensors layout, one tensor at a time.

    The library's writer wants them all in row-major order at once, which would copy most weights
    and their optimizer state at every checkpoint.
    """
    entries, offsets, end = {}, {}, 0
    for name in sorted(tensors, key=lambda name: -tensors[name].itemsize):  # This aligns each.
        x = tensors[name]
        offsets[name], end = span = end, end + x.nbytes
        kind = f"{x.dtype.kind.upper()}{8 * x.itemsize}"
        entries[name] = {"dtype": kind, "shape": x.shape, "data_offsets": span}

    def header(checksum: str) -> bytes:
        metadata = {_PREFIX + key: text for key, text in {**ours, "checksum": checksum}.items()}
        text = json.dumps({"__metadata__": metadata, **entries}, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        return len(text).to_bytes(8, "little") + text

    def put(name: str, content: memoryview) -> None:
        file.seek(start + offsets[name])
        file.write(content)

    start = len(header("0" * 8))
    checksum = _checksum(tensors, ours, put)
    file.seek(0)
    file.write(header(checksum))


def read(source: Path | bytes, origin: Origin) -> Contents:
    """Read a model. A file from another tool gives its tensors as weights, and no description."""
    tensors, metadata = _load(source)
    if not (ours := _own_metadata(metadata)):
        # Of tied weights, `save_model` stores one, and maps the others' names to it.
        tied = {name: tensors[kept] for name, kept in metadata.items() if kept in tensors}
        return Contents(weights=tied | tensors, trained=True)
    if (version := ours.get("version")) != str(VERSION):
        raise FormatError(
            f"it has format version {version}, and this nntrain reads {VERSION}; upgrade nntrain"
        )
    if ours.pop("checksum", None) != _checksum(tensors, ours):
        raise FormatError("it is corrupt: its checksum does not match; use another copy")
    del ours["version"]
    preprocessing, checkpoint = ours.pop("preprocessing", None), ours.pop("checkpoint", None)
    return Contents(
        Description.of(
            map(_without_lines, parse_ini(ours.pop("model", "").encode(), origin)), origin
        ),
        {name: x for name, x in tensors.items() if not name.startswith(_EXTRA_PREFIX)},
        complete=True,
        trained=ours.pop("trained", None) == "true",
        preprocessing=Preprocessing.from_json(preprocessing) if preprocessing else None,
        checkpoint=Path(checkpoint) if checkpoint else None,
        metadata=ours,
        arrays={name[1:]: x for name, x in tensors.items() if name.startswith(_EXTRA_PREFIX)},
    )


def _without_lines(section: Section) -> Section:
    """Drop line numbers from errors, since users cannot open the INI text in a model file."""
    origin = replace(section.origin, line=0)
    entries = (replace(entry, origin=origin) for entry in section.entries.values())
    return Section(section.name, origin=origin).updated(entries)


def read_metadata(path: Path) -> dict[str, str]:
    """Read only the metadata. The checksum is not verified, as that needs the tensors."""
    from safetensors import safe_open

    with read_errors(), safe_open(path, "numpy") as file:
        return _own_metadata(file.metadata() or {})


def _own_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    return {k.removeprefix(_PREFIX): text for k, text in metadata.items() if k.startswith(_PREFIX)}


def _load(source: Path | bytes) -> tuple[dict[str, Array], dict[str, str]]:
    import safetensors

    with read_errors():
        if isinstance(source, Path):
            with safetensors.safe_open(source, "numpy") as file:
                names = file.keys()
                if all(file.get_slice(name).get_dtype() in _NUMPY_TYPES for name in names):
                    return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
            source = source.read_bytes()
        entries = safetensors.deserialize(source)  # It checks the header, but gives no metadata.
        header = json.loads(source[8 : 8 + int.from_bytes(source[:8], "little")])
        return {name: _tensor(**entry) for name, entry in entries}, header.get("__metadata__") or {}


def _tensor(dtype: str, shape: list[int], data: bytes) -> Array:
    if dtype == "BF16":  # NumPy lacks the type, which is the upper half of a float32.
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if dtype not in _NUMPY_TYPES:
        raise FormatError(f"it has tensors of the type {dtype}; save them as F32, F16 or BF16")
    kind = "?" if dtype == "BOOL" else f"<{dtype[0].lower()}{int(dtype[1:]) // 8}"
    return np.frombuffer(data, kind).reshape(shape)


@contextmanager
def read_errors() -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except OSError as error:
        raise FormatError(f"cannot read it: {error.strerror or error}; check the path") from None
    except (SafetensorError, TypeError, KeyError, ValueError) as error:
        raise FormatError(
            f"it is cut short, corrupt, or no safetensors file ({error}); use another copy"
        ) from None


def _checksum(
    tensors: Mapping[str, Array],
    metadata: Mapping[str, str],
    visit: Callable[[str, memoryview], None] = lambda name, content: None,
) -> str:
    """Compute the CRC-32. `visit` gets each tensor's bytes, so a writer need not copy twice."""
    layout = {name: [x.dtype.str, x.shape] for name, x in tensors.items()}
    crc = zlib.crc32(json.dumps([metadata, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        visit(name, content := tensors[name].ravel().view(np.uint8).data)
        crc = zlib.crc32(content, crc)
    return f"{crc:08x}"
