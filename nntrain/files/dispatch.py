"""Which format a file has, and the way to its reader or writer."""

import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from nntrain.config import parse_ini, read_ini
from nntrain.config.ini import origin_of_file
from nntrain.errors import ConfigError, FormatError, Origin, located, suggest
from nntrain.formats import bin as bin_format
from nntrain.formats import ini, native
from nntrain.formats.atomic import replacing
from nntrain.formats.contents import Contents, check_fit
from nntrain.interop.foreign import FOREIGN, Imported, Original
from nntrain.network import Description, Network, plugins
from nntrain.network.description import RESERVED, check_layer_count, override, target_of

RUN_MODEL = "model.safetensors"
"""The model in a run's folder."""

_WRITERS: dict[str, Callable[[Path, Network, Contents], None]] = {
    "safetensors": native.write,
    "bin": bin_format.write,
    "ini": ini.write,
    "ini_with_bin": ini.write_with_bin,
}
_FORMATS = (*_WRITERS, *FOREIGN)
_FOREIGN_LISTED = " or ".join(", ".join(f".{name}" for name in FOREIGN).rsplit(", ", 1))


def format_of(path: Path, stated: str | None = None) -> str:
    """The format to write: the stated one, or else the extension's."""
    name = str(stated or path.suffix.removeprefix(".")).lower()
    if name not in _FORMATS:
        problem = (
            f"there is no format {name!r}" if name else "it has no extension to tell the format"
        )
        raise FormatError(f"{problem}; {suggest(name, _FORMATS)}", Origin(str(path)))
    return name


def write(
    path: Path,
    network: Network,
    contents: Contents,
    format: str | None = None,
    *,
    template: Path | bytes | None = None,
    inference: bool = False,
) -> None:
    """Write a model. One from a foreign file, or with such a `template`, goes back into that.

    With `inference`, a training file is not updated but exported.
    """
    format = format_of(path, format)
    original = original_for(path, contents, format, template)
    if format in FOREIGN:
        with located(Origin(str(path))):
            content = _encode(network, contents, format, original, inference)
        with replacing(path) as temporary:
            temporary.write_bytes(content)
    elif format == "ini" and (isinstance(contents, Imported) or network.settings.weights):
        _write_ini_with_weights(path, network, contents)
    else:
        _WRITERS[format](path, network, contents)


def _encode(
    network: Network, contents: Contents, format: str, original: Original | None, inference: bool
) -> bytes:
    if original:
        from nntrain.interop import importing

        return importing.write_back(original, network, contents, inference)
    return importlib.import_module(f"nntrain.interop.{format}.export").encode(network, contents)


def original_for(
    path: Path, contents: Contents, format: str, template: Path | bytes | None = None
) -> Original | None:
    """The file that a model is written back into, if any. It refuses a save that cannot work."""
    original = contents.original if isinstance(contents, Imported) else None
    if template is not None:
        with _opening(template) as (template, _):
            if (kind := _stored_format(template)) != format or kind not in FOREIGN:
                raise FormatError(
                    f"it is no template for a .{format} file; name the {_FOREIGN_LISTED} file "
                    "that the model was imported from, and save in its format"
                )
            return Original.of(kind, template)
    if original and original.format == format:
        return original
    if format in FOREIGN and not FOREIGN[format].exports:
        raise FormatError(
            f"only a model that came from a .{format} file can be saved as one; "
            "name that file as the template (--template)",
            Origin(str(path)),
        )
    return None


def _write_ini_with_weights(path: Path, network: Network, contents: Contents) -> None:
    """Layers that came with weights are of no use without them: the INI file names their file."""
    if not contents.weights:
        ini.write(path, network, contents)
        return
    weights, description = path.with_suffix(".weights.safetensors"), network.description
    native.write(weights, network, contents)
    model = description.model.without("weights").with_values(weights=weights.absolute())
    ini.write(path, Network(replace(description, model=model)), contents)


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
            if (extension := source.suffix.lower().removeprefix(".")) in _FORMATS:
                return extension
            head = file.read(16)
    else:
        head = source[:16]
    if native.recognizes(head):
        return "safetensors"
    for name, format in FOREIGN.items():
        if re.match(format.magic, head, re.DOTALL):
            return name
    # An old .ms file has no magic number, but starts with the offset of a FlatBuffer's root.
    if head[2:4] == b"\0\0" and b"\0" not in head[:1]:
        from nntrain.interop import ms

        if ms.recognizes(_content(source)):
            return "ms"
    return "ini"


def _content(source: Path | bytes) -> bytes:
    return source.read_bytes() if isinstance(source, Path) else source


def is_foreign(source: Path | bytes) -> bool:
    """Whether it is another runtime's model file."""
    with _opening(source) as (source, _):
        return _stored_format(source) in FOREIGN


def read_foreign(source: Path | bytes, overrides: Sequence[str] = (), **options: Any) -> Contents:
    """Another runtime's model file, with the options of `import_model` applied."""
    from nntrain.interop import importing

    asked = importing.ImportOptions(**options)
    with _opening(source) as (source, origin):
        if (kind := _stored_format(source)) not in FOREIGN:
            raise FormatError(
                f"it is no {_FOREIGN_LISTED} file, so it takes no options for importing; "
                "open it as it is, and change it with --set or overrides"
            )
        return importing.read(Original.of(kind, source), origin, asked, overrides)


def read_model(
    source: Path | bytes, profile: str | None = None, overrides: Sequence[str] = ()
) -> Contents:
    """A model from an INI file, a model file or a run's folder, with each `--set` applied."""
    with _opening(source) as (source, origin):
        kind = _stored_format(source)
        if kind == "ini":
            return _read_ini(source, origin, profile, overrides)
        if profile:
            raise ConfigError("only an INI file has profiles; leave the profile out")
        if kind in FOREIGN:
            return read_foreign(source, overrides)
        contents = Contents() if kind == "bin" else native.read(source, origin)
        if contents.description is None:
            raise FormatError(
                "it holds weights but no layers; open its INI file, and --load this one"
            )
        return replace(contents, description=contents.description.overridden(overrides))


def _read_ini(
    source: Path | bytes, origin: Origin, profile: str | None, overrides: Sequence[str]
) -> Contents:
    if isinstance(source, Path):
        sections, origin = read_ini(source, profile), origin_of_file(source)
    else:
        sections = parse_ini(source, origin, profile)
    check_layer_count(sum(section.name not in RESERVED for section in sections), origin)
    # The layers of a backbone can be changed only once they are there.
    own = {*RESERVED, *(section.name for section in sections)}
    early = [each for each in overrides if target_of(each) in own]
    description = Description.of(override(sections, early), origin)
    plugins.load_named(description.model)
    contents = Contents(description)
    if any("backbone" in section for section in description.layers):
        from nntrain.files import backbones

        contents = backbones.splice(description, origin.folder, profile)
    assert contents.description
    late = [each for each in overrides if each not in early]
    return replace(contents, description=contents.description.overridden(late))


def read_weights(
    source: Path | bytes, network: Network, format: str | None = None, *, partial: bool = False
) -> Contents:
    """A network's weights, from a file that must fit it.

    With `partial`, and from another maker's safetensors file, it takes those that fit, by name.
    """
    with _opening(source) as (source, origin):
        kind = format or _stored_format(source)
        if kind == "ini" and isinstance(source, Path) and source.suffix.lower() == ".ini":
            raise FormatError("an INI file holds no weights; name a .safetensors or .bin file")
        if kind in ("bin", "ini"):  # A .bin file has no mark to tell it by.
            return bin_format.read(_content(source), network)
        if kind in FOREIGN:
            shapes = {name: x.shape[1:] for name, x in network.trace.inputs.items()}
            contents = read_foreign(source, input_shape=shapes)
        else:
            contents = native.read(source, origin)
        if partial or contents.description is None:
            from nntrain.formats import by_name

            return by_name.matched(contents, network, origin)
        check_fit(contents.weights, network)
        return contents
