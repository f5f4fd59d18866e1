"""What it takes to do a run again: its INI file, with nothing left to the machine."""

import shlex
from dataclasses import replace
from pathlib import Path

from nntrain.config import render_ini
from nntrain.formats import replacing
from nntrain.training import Learner

OUTPUT_KEYS = ("save_path", "save_best_path", "checkpoint", "checkpoint_steps", "tensorboard")
"""The `[Model]` keys that make a run write files. A repetition must not overwrite the first's."""

_INITIAL = "initial.safetensors"


def _resolved_ini(learner: Learner, folder: Path | None) -> str:
    """After inheritance, profile, `--set` and `auto`. Threads count: they set the order of sums."""
    description = learner.parts.describe(learner.network.description.model)
    model = description.model.without(*OUTPUT_KEYS).with_values(
        seed=learner.settings.seed, threads=learner.engine.target.threads
    )
    return render_ini(replace(description, model=model).canonical(folder))


def write_recipe(learner: Learner, path: Path, resumed: bool = False) -> bool:
    """Before training: the INI file, and beside it the first weights if no seed gives them.

    The result says whether there are such weights. A resumed run has written them before.
    """
    write_text(path, _resolved_ini(learner, path.parent))
    initial = path.with_name(_INITIAL)
    if not resumed and learner.engine.assigned:
        learner.learned = learner.preprocessing  # A backbone's is complete only with the data.
        (learner.save_state if learner.settings.continue_train else learner.save)(initial)
    return initial.exists() if resumed else learner.engine.assigned


def repeat_command(ini: Path, loads: bool) -> str:
    weights = ["--load", str(ini.with_name(_INITIAL))] if loads else []
    return shlex.join(["nntrain", "train", str(ini), *weights])


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
