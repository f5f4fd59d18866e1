"""Finding and making the default folders of runs, `runs/NAME-N`."""

import itertools
from contextlib import suppress
from pathlib import Path

from nntrain.errors import FormatError
from nntrain.files import RUN_MODEL

CHECKPOINT = "checkpoint.safetensors"

_RUNS = Path("runs")


def _last_number(name: str) -> int:
    splits = (path.name.rpartition("-") for path in _RUNS.glob("*"))
    return max((int(n) for stem, _, n in splits if stem == name and n.isdecimal()), default=0)


def resumable_folder(name: str) -> Path | None:
    """Return the newest folder, unless it holds a model and no checkpoint."""
    folder = _RUNS / f"{name}-{_last_number(name)}"
    usable = (folder / CHECKPOINT).exists() or not (folder / RUN_MODEL).exists()
    return folder if folder.is_dir() and usable else None


def new_folder(name: str) -> Path:
    try:
        _RUNS.mkdir(exist_ok=True)
        for number in itertools.count(_last_number(name) + 1):
            with suppress(FileExistsError):  # Another run was quicker.
                (folder := _RUNS / f"{name}-{number}").mkdir()
                break
    except OSError as error:
        raise FormatError(
            f"cannot make a folder in {_RUNS}: {error.strerror}; use --output"
        ) from None
    return folder
