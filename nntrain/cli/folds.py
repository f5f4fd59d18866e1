"""`train --folds`: a run for each fold, and each metric's mean and spread over them."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nntrain.api.model import Model, learner_of
from nntrain.api.properties import state_of
from nntrain.cli import progress
from nntrain.cli.options import open_model, read_model
from nntrain.data.splitting import Fold
from nntrain.errors import ConfigError, DataError, Origin, note, warn
from nntrain.report.tables import Table, metric_text
from nntrain.runtime.ranks import launched_rank
from nntrain.training import folders
from nntrain.training.history import Record, to_json
from nntrain.training.repeating import OUTPUT_KEYS

_ORIGIN = Origin("--folds")


def cross_validate(options: argparse.Namespace) -> None:
    if options.folds < 2:
        raise ConfigError(f"there must be at least 2 folds, got {options.folds}", _ORIGIN)
    if options.save:
        raise ConfigError("each fold has its own model; use --output in place of --save", _ORIGIN)
    if options.resume and options.no_save:
        raise ConfigError("--no-save leaves nothing to resume from; leave one out", _ORIGIN)
    leads, folder, scores = not launched_rank(), options.output, list[Record]()
    for number in range(1, options.folds + 1):
        with _open_fold(options, Fold(number, options.folds)) as model:
            if leads and not (folder or options.no_save):
                folder = _default_folder(f"{state_of(model).name}-folds", options.resume)
            note(f"fold {number}/{options.folds}")
            with progress.listeners(options.json, {"fold": number}) as display:
                history = model.run(
                    callbacks=display,
                    resume=options.resume,
                    output=folder / f"fold-{number}" if folder else not options.no_save,
                    ranks=True,
                )
        valid = {key: x for key, x in history.kept.items() if key.startswith("valid_")}
        scores.append(valid | history.test)
    if leads:
        print(_summary(scores, options.json), flush=True)


def _open_fold(options: argparse.Namespace, fold: Fold) -> Model:
    """Open the model with this fold as its validation set, and without its own output files."""
    model = read_model(options)
    model.set_property(**dict.fromkeys(set(OUTPUT_KEYS) - {"checkpoint_steps"}))
    sets = state_of(model).parts.datasets
    if "train" not in sets:
        raise DataError("there is nothing to divide; add a [train_set] section", _ORIGIN)
    section = sets["train"].section.without("validation_split")
    sets["train"].section = section.with_values(validation_fold=fold)
    if sets.pop("valid", None) and fold.number == 1:
        note("the folds are parts of [train_set], so [valid_set] is not used")
    learner = learner_of(open_model(options, model))
    learner.feeds()  # Data that cannot be divided is refused before any folder is made.
    if learner.trained and fold.number == 1:
        warn("the weights are trained; if on this data, the folds will score too well", _ORIGIN)
    return model


def _default_folder(name: str, resume: bool) -> Path:
    return (resume and folders.resumable_folder(name)) or folders.new_folder(name)


def _summary(scores: Sequence[Record], as_json: bool) -> str:
    values = {key: [each[key] for each in scores] for key in scores[0]}
    mean = {key: float(np.mean(x)) for key, x in values.items()}
    deviation = {key: float(np.std(x, ddof=1)) for key, x in values.items()}
    if as_json:
        folds = list(map(to_json, scores))
        return json.dumps({"mean": to_json(mean), "deviation": to_json(deviation), "folds": folds})

    def row(title: object, record: Record) -> list[str]:
        return [str(title), *(metric_text(key, x) for key, x in record.items())]

    rows = [row(number, record) for number, record in enumerate(scores, 1)]
    totals = [row("mean", mean), row("deviation", deviation)]
    return Table(["fold", *values], rows, range(1, len(values) + 1), totals).text()
