"""The finished trials of a sweep, in an Optuna study in SQLite."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import RDBStorage
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from nntrain.errors import ConfigError, FormatError, Origin, StateError
from nntrain.formats import check_writable, replacing
from nntrain.training.locks import locked

FORMAT = 1
FILE, NAME = "study.db", "sweep"

Study = Any


@contextmanager
def open_study(folder: Path, subject: Mapping[str, object], minimize: bool) -> Iterator[Study]:
    """Open or create the folder's study. `subject` describes all that its scores depend on."""
    path = folder / FILE
    check_writable(path)
    busy = "another sweep is at work here; for more trials at a time, use --workers"
    try:
        with locked(path, StateError(busy, Origin(str(folder)))):
            if not path.exists():
                with replacing(path) as temporary, _storage(temporary) as storage:
                    direction = "minimize" if minimize else "maximize"
                    study = optuna.create_study(
                        storage=storage, study_name=NAME, direction=direction
                    )
                    study.set_user_attr("nntrain", {"format": FORMAT, **subject})
            with _storage(path) as storage:
                yield _load(storage, subject, Origin(str(path)))
    except (sqlite3.Error, SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        reason = error.orig if isinstance(error, DBAPIError) else error
        message = f"cannot use it as a study: {reason}; choose another folder with --output"
        raise FormatError(message, Origin(str(path))) from None


@contextmanager
def _storage(path: Path) -> Iterator[Any]:
    # A URL cannot hold every path, so the connection is made here.
    storage = RDBStorage(f"sqlite:///{FILE}", {"creator": lambda: sqlite3.connect(path)})
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


def _load(storage: Any, subject: Mapping[str, object], origin: Origin) -> Study:
    hint = "choose another folder with --output"
    if NAME not in optuna.get_all_study_names(storage):
        raise FormatError(f"it is not the study of a sweep; {hint}", origin)
    study = optuna.load_study(study_name=NAME, storage=storage)
    stored = study.user_attrs.get("nntrain", {})
    if stored.get("format") != FORMAT:
        message = f"it has format {stored.get('format')}, and this nntrain reads {FORMAT}; upgrade"
        raise FormatError(message, origin)
    if changed := [key for key in subject if subject[key] != stored.get(key)]:
        message = f"its trials differ from this sweep's in the {' and the '.join(changed)}; {hint}"
        raise ConfigError(message, origin)
    return study
