"""`nntrain new`: a starter INI file for a table or folder, likely to train well unchanged."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nntrain.data.files import reading
from nntrain.data.folders import visible
from nntrain.data.raw_inputs import NOUNS, kind_of
from nntrain.data.starter import media, tables
from nntrain.data.starter.draft import ROLES, Backbone, Draft
from nntrain.data.tables.paths import SUFFIXES
from nntrain.errors import DataError


class Proposal(NamedTuple):
    text: str
    """An INI file without data sets."""
    keys: dict[str, object]
    """The keys to give with the frame, as in `create_dataset(frame, **keys)`."""


def propose_for_frame(
    frame: object, labels: Sequence[str] = (), *, classes: bool | None = None, **table_keys: str
) -> Proposal:
    """What `propose` writes for the same table in a file. The labels are among its columns.

    `classes` says whether the label holds classes. By default, its cells decide.
    """
    draft = Draft("", {}, Path(), frame)
    tables.propose(draft, labels, table_keys, classes)
    return Proposal(draft.text(), draft.training_keys())


def propose(
    data: Path,
    folder: Path,
    labels: Sequence[str] = (),
    backbone: Backbone | None = None,
    *,
    small: bool = False,
    **table_keys: str,
) -> str:
    """The text of an INI file that will lie in `folder`. `table_keys` are keys of a table."""
    with reading(data):
        data.stat()
    sets = _sets(data)
    kind = kind_of(sets["train"]) or ("csv" if data.is_file() else None)
    if kind not in NOUNS or (kind not in SUFFIXES and not data.is_dir()):
        raise DataError(
            f"{data} is neither a table nor a folder of tables, pictures or WAV files; "
            "for other data, start from one of the example models"
        )
    if (labels or table_keys) and kind not in SUFFIXES:
        option = min(table_keys, default="label")
        raise DataError(f"--{option} is for tables, but {data} holds {NOUNS[kind]}")
    if backbone and not (kind in SUFFIXES if backbone.tokenizer else kind == "images"):
        reads = "a table's column of text" if backbone.tokenizer else "pictures"
        raise DataError(f"{backbone.name} reads {reads}, but {data} holds {NOUNS[kind]}")
    draft = Draft(kind, sets, folder)
    draft.backbone, draft.small = backbone, small
    if kind in SUFFIXES:
        tables.propose(draft, labels, table_keys)
    else:
        (media.propose_images if kind == "images" else media.propose_audio)(draft)
    return draft.text()


def _sets(data: Path) -> dict[str, Path]:
    """The subfolders for `train`, `valid` and `test`, or else all the data as `train`."""
    parts = [path for path in visible(data) if path.is_dir()] if data.is_dir() else []
    sets = {ROLES.get(path.name.lower()): path for path in parts}
    if "train" not in sets or None in sets:
        return {"train": data}
    return {role: sets[role] for role in ("train", "valid", "test") if role in sets}
