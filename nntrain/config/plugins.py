"""Importing the modules in which users register types of their own."""

import functools
import importlib
import importlib.util
import sys
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated

from nntrain.config.values import reader_for
from nntrain.errors import ConfigError, Origin, warn

ENTRY_POINTS = "nntrain.plugins"

_allowed = ContextVar("plug-ins are allowed", default=False)


def locate(text: str, origin: Origin) -> Path | str:
    """Read the name of a plug-in as the path of a Python file, or else as a module name."""
    if text.lower().endswith(".py"):
        return reader_for(Path)(text, origin)
    if not all(part.isidentifier() for part in text.split(".")):
        raise ValueError("must be a .py file or the name of a module")
    local_file = reader_for(Path)(f"{text}.py", origin)
    return local_file if local_file.is_file() else text


Plugin = Annotated[Path | str, locate]


@contextmanager
def allowed(allow: bool = True) -> Iterator[None]:
    """Let the models that are opened in the block import the plug-ins that they name."""
    token = _allowed.set(allow or _allowed.get())
    try:
        yield
    finally:
        _allowed.reset(token)


def are_allowed() -> bool:
    return _allowed.get()


def load(plugin: Path | str, origin: Origin) -> None:
    """Import a plug-in, unless that has been done."""
    try:
        if isinstance(plugin, Path):
            _import_file(plugin.resolve(strict=True))
        else:
            importlib.import_module(plugin)
    except Exception as error:
        raise ConfigError(f"cannot import the plug-in {plugin}: {_cause(error)}", origin) from error


def _import_file(path: Path) -> None:
    # Under the file's plain name, it could shadow an installed module or another plug-in.
    name = f"{path.stem}_{zlib.crc32(bytes(path)):08x}"
    if name in sys.modules or getattr(sys.modules.get(path.stem), "__file__", "") == str(path):
        return
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def _cause(error: Exception) -> str:
    """Describe why an import failed, with the plug-in's line if the error arose in it."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    if frames:
        return f"{frames[0].filename}:{frames[0].lineno}: {type(error).__name__}: {error}"
    if isinstance(error, OSError):
        return f"{error.strerror}; check the path"
    return (
        f"{error}; install it, or name its .py file"
        if type(error) is ModuleNotFoundError
        else str(error)
    )


@functools.cache
def load_installed() -> None:
    """Import the plug-ins of installed packages. The search is slow, so it is done on demand."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:
            warn(f"the installed plug-in {entry.name!r} is broken: {_cause(error)}")
