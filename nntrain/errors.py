"""The errors, warnings and notes that users see, and the file and line that each refers to."""

import difflib
import importlib
import logging
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Self

log = logging.getLogger("nntrain")


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a piece of input came from. Messages start with it, as `FILE:LINE: [section]`."""

    source: str = ""
    """A file's name, or an option such as `--set`."""
    line: int = 0
    section: str | None = None
    folder: Path | None = None
    """The folder that relative paths start from; by default, the working directory."""
    used_at: "Origin | None" = None
    """For a line of a block, the section that used the block."""

    def __str__(self) -> str:
        place = f"{self.source}:{self.line}" if self.line else self.source
        parts = [f"{place}:" if place else "", "" if self.section is None else f"[{self.section}]"]
        return " ".join(filter(None, parts))

    def says(self, message: str) -> str:
        uses, use = [], self.used_at
        while use:
            uses.append(f"\n  {use} uses this block")
            use = use.used_at
        return f"{self} {message}".lstrip() + "".join(uses)


class Error(Exception):
    """The base of every error that nntrain raises."""

    def __init__(self, message: str, origin: Origin | None = None) -> None:
        super().__init__(message)
        self.message, self.origin = message, origin

    def __str__(self) -> str:
        return self.origin.says(self.message) if self.origin else self.message


class ConfigError(Error):
    """The description of a model is at fault: a key, a value, a shape or a connection."""


class DataError(Error):
    """The data is missing, broken, or does not fit the model."""


class FormatError(Error):
    """A model or weights file cannot be read or written, or does not fit the model."""


class StateError(Error):
    """The call is not allowed now: the model is compiled, closed, or not yet ready."""


class TrainingError(Error):
    """A run failed although its input was accepted."""


class Notice(UserWarning):
    """The category of nntrain's warnings."""


class _SeveralProblemsError(ConfigError):
    def __init__(self, errors: Sequence[Error]) -> None:
        super().__init__("\n".join(map(str, errors)), Origin())
        self.errors = errors


class Problems:
    """Collects errors, and raises them all together at the end of its `with` block."""

    def __init__(self) -> None:
        self.errors: list[Error] = []

    def add(self, error: Error) -> None:
        self.errors += error.errors if isinstance(error, _SeveralProblemsError) else [error]

    @contextmanager
    def gather(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self.add(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error):
            self.add(error)
        elif error is not None:
            return
        distinct = list({_fault(error): error for error in self.errors}.values())
        distinct.sort(key=lambda error: error.origin.line if error.origin else 0)
        if distinct:
            raise (distinct[0] if len(distinct) == 1 else _SeveralProblemsError(distinct)) from None


def _fault(error: Error) -> object:
    """What tells errors apart. A fault in a block is one fault, however often the block is used."""
    origin = error.origin
    return (origin.source, origin.line, error.message) if origin and origin.used_at else str(error)


@contextmanager
def located(origin: Origin) -> Iterator[None]:
    """Attach `origin` to any error from the block that has no origin yet."""
    try:
        yield
    except Error as error:
        error.origin = error.origin or origin
        raise


def warn(message: str, origin: Origin | None = None) -> None:
    """Tell the user of something that is probably a mistake."""
    warnings.warn(origin.says(message) if origin else message, Notice, stacklevel=2)


def note(message: str) -> None:
    """Tell the user of something that was done for them. The command line shows it."""
    log.info(message)


def suggest(word: str, known: Collection[str], otherwise: str = "try one of") -> str:
    """Suggest the known word that is closest to an unknown one, or else list the known words."""
    if close := difflib.get_close_matches(word.lower(), known, n=1):
        return f"did you mean {close[0]!r}?"
    listed = sorted(known)
    return f"{otherwise} {', '.join(listed[:80])}{', ...' if listed[80:] else ''}"


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"{purpose} needs the extra {extra!r} ({error}); "
            f"in nntrain's folder, run: pip install '.[{extra}]'"
        ) from None
