"""A file or folder to predict on, read as the model's training data was."""

import re
from dataclasses import replace
from itertools import islice
from pathlib import Path

from nntrain.config import Section
from nntrain.data import audio, images
from nntrain.data.dataset import Dataset, prepare
from nntrain.data.feed import Feed
from nntrain.data.files import reading
from nntrain.data.folders import walk
from nntrain.data.ports import Signature
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.tables import paths
from nntrain.data.tables.layout import Layout
from nntrain.errors import DataError, Origin, note, warn

_KINDS = {
    **paths.FORMATS,
    **dict.fromkeys(images.SUFFIXES, "images"),
    **dict.fromkeys(audio.SUFFIXES, "audio"),
    ".npy": "npy",
    ".npz": "npz",
    ".dat": "file",
    ".bin": "file",
    ".raw": "file",
}
NOUNS = {**dict.fromkeys(paths.SUFFIXES, "tables"), "images": "pictures", "audio": "sounds"}


def kind_of(path: Path) -> str | None:
    """The type of source for a file, or for most files in a folder, judged by their names."""
    if not path.is_dir():
        return "idx" if re.search(r"idx\d", path.name) else _KINDS.get(path.suffix.lower())
    found = (_KINDS.get(file.suffix.lower(), "") for file in islice(walk(path), 1000))
    kinds = [kind for kind in found if kind in NOUNS]
    return max(sorted(set(kinds)), key=kinds.count, default=None)


def open_inputs(path: Path, signature: Signature, learned: Preprocessing, **keys: str) -> Feed:
    """A feed of the samples in `path`, which need no labels. `keys` are those of a table."""
    trained = learned.decoder.kind if learned.decoder else None
    if learned.decoder and trained == "text":
        if not learned.decoder.tokenizer and kind_of(path) in NOUNS:
            raise DataError("the model reads bytes; use generate, or give them in a .npy file")
        trained = "csv"
    kind = kind_of(path) or trained
    if kind not in paths.SUFFIXES or "*" not in str(path):
        with reading(path):
            path.stat()
    if kind is None:
        raise DataError(
            f"cannot tell what {path} holds; give a table, a .npy, .npz or IDX file, raw records "
            "as .dat, pictures or .wav files"
        )
    if kind in NOUNS and trained and NOUNS[kind] != NOUNS[trained]:
        raise DataError(
            f"the model was trained on {NOUNS[trained]}, not on {NOUNS[kind]} such as {path}"
        )
    if kind in ("images", "audio"):
        keys["cache"] = "0B"
        if not trained:
            warn(
                f"the model was not trained on a folder of {NOUNS[kind]}, so these are read with "
                f"the defaults of type = {kind}, which may not be what it expects"
            )
    dataset = Dataset(Section.of("", Origin(), type=kind, path=path, **keys))
    if not (kind == "file" and _has_labels(path, signature)):
        signature = replace(signature, labels=())
    feed = prepare({"test": dataset}, signature, 0, learned)[0]["test"]
    if not trained and isinstance(layout := feed.learned.decoder, Layout):
        # Categories fitted on this file alone would get other codes than they had in training.
        for name in (name for name, kind in layout.kinds().items() if kind == "category"):
            raise DataError(
                f"{path} has names in the column {name!r}, and the model does not say what "
                "numbers they stand for; use the .safetensors file of its training, or give "
                "only the input's numbers"
            )
    return feed


def _has_labels(path: Path, signature: Signature) -> bool:
    """Whether raw records include labels, judged by the size of the file."""
    inputs, labels = (
        4 * sum(p.size for p in side) for side in (signature.inputs, signature.labels)
    )
    whole, bare = (path.stat().st_size % size == 0 for size in (inputs + labels, inputs))
    if whole and bare and labels:
        note(f"{path} is read as records with labels; give inputs alone as a .npy file")
    return whole or not bare
