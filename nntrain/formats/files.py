"""Which format a file has, and the way to its reader or writer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nntrain.errors import ConfigError, FormatError, Origin, located, suggest
from nntrain.formats import bin as bin_format
from nntrain.formats import ini, native
from nntrain.formats.contents import Contents, check_fit
from nntrain.network import Network

RUN_MODEL = "model.safetensors"
"""The model in a run's folder."""

_WRITERS: dict[str, Callable[[Path, Network, Contents], None]] = {
    "safetensors": native.write,
    "bin": bin_format.write,
    "ini": ini.write,
    "ini_with_bin": ini.write_with_bin,
}


def format_of(path: Path, stated: str | None = None) -> str:
    """The format to write: the stated one, or else the extension's."""
    name = (stated or path.suffix.removeprefix(".")).lower()
    if name not in _WRITERS:
        problem = (
            f"there is no format {name!r}" if name else "it has no extension to tell the format"
        )
        raise FormatError(f"{problem}; {suggest(name, _WRITERS)}", Origin(str(path)))
    return name


def write(path: Path, network: Network, contents: Contents, format: str | None = None) -> None:
    _WRITERS[format_of(path, format)](path, network, contents)


@contextmanager
def _opening(source: Path | bytes) -> Iterator[tuple[Path | bytes, Origin]]:
    """The file that a source stands for. Errors in the block get its name."""
    origin = Origin(str(source) if isinstance(source, Path) else "<bytes>")
    with located(origin):
        try:
            if isinstance(source, Path) and source.is_dir():
                if not (source / RUN_MODEL).exists():
                    raise FormatError(f"it is a folder with no {RUN_MODEL}; name a model's file")
                source = source / RUN_MODEL
            yield source, origin
        except OSError as error:
            kind = ConfigError if origin.source.lower().endswith(".ini") else FormatError
            raise kind(f"cannot read it: {error.strerror or error}; check the path") from None


def _stored_format(source: Path | bytes) -> str:
    """By the extension, or else by the first bytes. Anything else is taken for an INI file."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            if (extension := source.suffix.lower().removeprefix(".")) in _WRITERS:
                return extension
            source = file.read(16)
    return "safetensors" if native.recognizes(source) else "ini"


def read_model(
    source: Path | bytes, profile: str | None = None, overrides: Sequence[str] = ()
) -> Contents:
    """A model from an INI file, a model file or a run's folder, with each `--set` applied."""
    with _opening(source) as (source, origin):
        kind = _stored_format(source)
        if kind == "ini":
            return ini.read(source, origin, profile, overrides)
        if profile:
            raise ConfigError("only an INI file has profiles; leave the profile out")
        contents = Contents() if kind == "bin" else native.read(source, origin)
        if contents.description is None:
            raise FormatError(
                "it holds weights but no layers; open its INI file, and --load this one"
            )
        return replace(contents, description=contents.description.overridden(overrides))


def read_weights(source: Path | bytes, network: Network, format: str | None = None) -> Contents:
    """All the weights of a network, from a file that must fit it."""
    with _opening(source) as (source, origin):
        kind = format or _stored_format(source)
        if kind == "ini" and isinstance(source, Path) and source.suffix.lower() == ".ini":
            raise FormatError("an INI file holds no weights; name a .safetensors or .bin file")
        if kind in ("bin", "ini"):  # A .bin file has no mark to tell it by.
            return bin_format.read(
                source.read_bytes() if isinstance(source, Path) else source, network
            )
        contents = native.read(source, origin)
        check_fit(contents.weights, network)
        return contents
