"""`nntrain new`: a starter INI file for a table or folder, likely to train well unchanged."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from nntrain.data.files import reading
from nntrain.data.folders import visible
from nntrain.data.raw_inputs import NOUNS, kind_of
from nntrain.data.starter import anomalies, media, segmentation, tables
from nntrain.data.starter.draft import ROLES, Backbone, Draft, Goal
from nntrain.data.starter.similarity import SimilarityDraft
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
    goal: Goal = Goal(),  # noqa: B008, as it is a tuple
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
    _check_goal(goal, kind, backbone, table_keys)
    draft = (SimilarityDraft if goal.similarity else Draft)(kind, sets, folder)
    draft.backbone, draft.goal = backbone, goal
    draft.small = small or goal != Goal()  # An ensemble is only for one class or number a row.
    if kind in SUFFIXES:
        tables.propose(draft, labels, table_keys)
    elif goal.masks:
        segmentation.propose(draft, goal.masks)
    elif goal.anomaly:
        anomalies.propose_media(draft)
    else:
        (media.propose_images if kind == "images" else media.propose_audio)(draft)
    return draft.text()


def _check_goal(goal: Goal, kind: str, backbone: Backbone | None, keys: Collection[str]) -> None:
    asked = {
        "--masks": goal.masks,
        "--anomaly": goal.anomaly,
        "--similarity": goal.similarity,
        "--multi-label": goal.multi_label,
        "--horizon": "horizon" in keys,
    }
    given = [option for option, value in asked.items() if value]
    problems = {
        f"{' and '.join(given)} ask for different models; give one": given[1:],
        "--masks and --anomaly take no --backbone": backbone and (goal.masks or goal.anomaly),
        f"--masks is for pictures, not for {NOUNS[kind]}": goal.masks and kind != "images",
        "--multi-label is for a table's column": goal.multi_label and kind not in SUFFIXES,
        "--normal needs --anomaly": goal.normal and not goal.anomaly,
        "--quantiles needs --window and --horizon": goal.quantiles and "horizon" not in keys,
    }
    for message in (message for message, found in problems.items() if found):
        raise DataError(message)


def _sets(data: Path) -> dict[str, Path]:
    """The subfolders for `train`, `valid` and `test`, or else all the data as `train`."""
    parts = [path for path in visible(data) if path.is_dir()] if data.is_dir() else []
    sets = {ROLES.get(path.name.lower()): path for path in parts}
    if "train" not in sets or None in sets:
        return {"train": data}
    return {role: sets[role] for role in ("train", "valid", "test") if role in sets}
