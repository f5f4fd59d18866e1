"""The files that let a run be repeated exactly: its resolved INI file and its initial weights."""

import shlex
from dataclasses import replace
from pathlib import Path

from nntrain.config import render_ini
from nntrain.formats import replacing
from nntrain.training.learner import Learner
from nntrain.training.saving import save_state

OUTPUT_KEYS = ("save_path", "save_best_path", "checkpoint", "checkpoint_steps", "tensorboard")
"""The `[Model]` keys that make a run write files. A repetition must not overwrite those files."""

_INITIAL = "initial.safetensors"


def _resolved_ini(learner: Learner, folder: Path | None) -> str:
    """Resolve inheritance, profile, `--set` and `auto`. Threads matter for the order of sums."""
    description = learner.parts.describe(learner.network.description.model)
    model = description.model.without(*OUTPUT_KEYS).with_values(
        seed=learner.settings.seed, threads=learner.engine.target.threads
    )
    return render_ini(replace(description, model=model).canonical(folder))


def write_inputs(learner: Learner, path: Path, resumed: bool = False) -> bool:
    """Write the INI file before training, and the initial weights unless the seed gives them.

    Return whether there is a file of initial weights. A resumed run has already written it.
    """
    write_text(path, _resolved_ini(learner, path.parent))
    initial = path.with_name(_INITIAL)
    if resumed:
        return initial.exists()
    if not (learner.engine.assigned or learner.stepper.samples):
        return False
    learner.data.learned = learner.preprocessing  # A backbone's is complete only with the data.
    # The number of samples seen so far decides the order of samples and the dropout masks.
    if learner.settings.continue_train or learner.stepper.samples:
        save_state(learner, initial)
    else:
        learner.save(initial)
    return True


def repeat_command(ini: Path, loads: bool) -> str:
    weights = ["--load", str(ini.with_name(_INITIAL))] if loads else []
    return shlex.join(["nntrain", "train", str(ini), *weights])


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
