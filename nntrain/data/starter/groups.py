"""Finding groups, such as speakers or patients, in the paths of pictures and sounds."""

from collections.abc import Iterator

import numpy as np

from nntrain.data.folders import FolderSamples, group_of
from nntrain.data.ports import format_list
from nntrain.data.splitting import Split
from nntrain.data.starter.draft import Commented, Draft
from nntrain.errors import note, warn

_FEWEST_GROUPS = 3
_WORDS = 4
"""How many of the first words in a file's name are tried."""


def _patterns() -> Iterator[str]:
    """For a folder within a class's, and then for each word of the name but a final number."""
    yield "^[^/]+/([^/]+)/"
    for mark in "_-":
        for before in range(_WORDS):
            start = "/" + f"[^/{mark}]+{mark}" * before
            yield f"{start}([^/{mark}]+){mark}[^/]*$"
            if before:
                yield rf"{start}([^/\d{mark}][^/.{mark}]*)\.\w+$"


def suggest_group(draft: Draft, samples: FolderSamples) -> None:
    """Set `group` if a part of the paths tells samples of one class apart, and often repeats."""
    if (classes := samples.strata()) is None:
        return
    for pattern in _patterns():
        names = [group_of(path, samples.root, pattern) or "" for path in samples.paths]
        distinct, pairs = sorted(set(names)), set(zip(names, classes.tolist()))
        # A word that is the class has one pair for each class, and a counter one for each file.
        repeats = classes.max() + 1 < len(pairs) < len(names) >= 2 * len(distinct)
        if not (all(names) and repeats and len(distinct) >= _FEWEST_GROUPS):
            continue
        found = f"the paths show {len(distinct)} groups ({format_list(distinct, 4)})"
        held = Split(draft.validation_share or 0).grouped(np.array(names), classes)
        if set(classes[held]) <= set(classes[~held]):
            draft.data["group"] = Commented(pattern, "validation holds out whole groups")
            note(f"{found}, and validation keeps each whole; if they are none, remove 'group'")
        else:
            warn(f"{found}; once every class has several, add 'group = {pattern}' to [train_set]")
        return
