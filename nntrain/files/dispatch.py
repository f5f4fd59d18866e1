"""Finding out a file's format, and calling that format's reader or writer."""

import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from nntrain.data.subset import of_inputs
from nntrain.errors import ConfigError, FormatError, Origin, located, suggest
from nntrain.formats import bin as bin_format
from nntrain.formats import device_state, ini, model_file
from nntrain.formats.atomic import replacing
from nntrain.formats.contents import Contents, check_finite, check_fit
from nntrain.interop.foreign import FOREIGN, Imported, Original
from nntrain.interop.hub.folder import is_checkpoint
from nntrain.network import Network, lora

RUN_MODEL = "model.safetensors"
"""The name of the model's file in a run's folder."""

CHECKPOINT = "transformers"
"""The format that is a folder: a checkpoint of `transformers` or `timm`."""
ADAPTER = "peft"
"""The format that is a folder with the LoRA adapters alone."""

_WRITERS: dict[str, Callable[[Path, Network, Contents], None]] = {
    "safetensors": model_file.write,
    "bin": bin_format.write,
    "ini": ini.write,
    "ini_with_bin": ini.write_with_bin,
}
_FORMATS = (*_WRITERS, *FOREIGN, CHECKPOINT, ADAPTER)
_FOREIGN_LISTED = " or ".join(", ".join(f".{name}" for name in FOREIGN).rsplit(", ", 1))


class Exporter(Protocol):
    """The `export` module of a foreign format's package."""

    def encode(self, network: Network, contents: Contents) -> bytes: ...


def format_of(path: Path, stated: str | None = None) -> str:
    """The format to write: the stated one, or else the extension's."""
    name = str(stated or path.suffix.removeprefix(".")).lower()
    if name == "c":
        message = "C source has options of its own; write it with nntrain convert, or export_c"
        raise FormatError(message, Origin(str(path)))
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
    """Write a model. An imported one is written back into its original, or into the `template`.

    With `inference`, an original that is a training file becomes an inference file.
    """
    format = format_of(path, format)
    if format in (CHECKPOINT, ADAPTER):
        _write_folder(path, network, contents, format, template)
        return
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


def _write_folder(
    path: Path, network: Network, contents: Contents, format: str, template: Path | bytes | None
) -> None:
    from nntrain.interop.hub import adapters, writing

    source = template or contents.checkpoint
    checkpoint = source if source and is_checkpoint(source) else None
    check_finite(network, contents)
    if format == ADAPTER and (checkpoint or not template):
        adapters.write(path, *for_prediction(network, contents), checkpoint, strict=bool(template))
    elif checkpoint:
        writing.write(path, *for_prediction(*merged(network, contents)), checkpoint)
    else:
        absent = f"there is no checkpoint at {source}; " if isinstance(source, Path) else ""
        message = "name the checkpoint that the model came from as the template (--template)"
        raise FormatError(absent + message, Origin(str(path)))


def merged(network: Network, contents: Contents) -> tuple[Network, Contents]:
    """The model with its LoRA adapters added to their layers' weights."""
    if not lora.adapters_of(network.layers):
        return network, contents
    description, weights = lora.merged(network.description, network.layers, contents.weights)
    return Network(description), replace(contents, weights=weights, progress=None)


def _encode(
    network: Network, contents: Contents, format: str, original: Original | None, inference: bool
) -> bytes:
    check_finite(network, contents)
    if original:
        from nntrain.interop import importing

        return importing.write_back(original, network, contents, inference)
    exporter: Exporter = importlib.import_module(f"nntrain.interop.{format}.export")
    return exporter.encode(*for_prediction(network, contents))


def for_prediction(network: Network, contents: Contents) -> tuple[Network, Contents]:
    """The model without the inputs that only a loss reads."""
    if not network.weighting_layers:
        return network, contents
    from nntrain.network.surgery import unweighted

    learned = contents.preprocessing and of_inputs(contents.preprocessing, network.needed_inputs)
    return unweighted(network), replace(contents, preprocessing=learned)


def original_for(
    path: Path, contents: Contents, format: str, template: Path | bytes | None = None
) -> Original | None:
    """The file that a model is written back into, if any. Raises if the save cannot work."""
    original = contents.original if isinstance(contents, Imported) else None
    if template is not None:
        with opening(template) as (template, _):
            if (kind := stored_format(template)) != format or kind not in FOREIGN:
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
    """Save an INI file and, as its layers are useless without them, the weights that it names."""
    if not contents.weights:
        ini.write(path, network, contents)
        return
    weights, description = path.with_suffix(".weights.safetensors"), network.description
    model_file.write(weights, network, contents)
    model = description.model.without("weights").with_values(weights=weights.absolute())
    ini.write(path, Network(replace(description, model=model)), contents)


@contextmanager
def opening(source: Path | bytes) -> Iterator[tuple[Path | bytes, Origin]]:
    """Resolve a run's folder to its model file, and add the file's name to any error."""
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


def stored_format(source: Path | bytes) -> str:
    """Tell the format by the extension, or else by the first bytes. The default is INI."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            head, extension = file.read(16), source.suffix.lower().removeprefix(".")
    else:
        head, extension = source[:16], ""
    if head.startswith(device_state.MAGIC):  # A device's program may well call it `state.bin`.
        return "state"
    if extension in _FORMATS:
        return extension
    if model_file.recognizes(head):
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
    with opening(source) as (source, _):
        return stored_format(source) in FOREIGN


def is_device_state(source: Path | bytes) -> bool:
    with opening(source) as (source, _):
        return stored_format(source) == "state"


def read_foreign(source: Path | bytes, overrides: Sequence[str] = (), **options: Any) -> Contents:
    """Import another runtime's model file, with the options of `import_model`."""
    from nntrain.interop import importing

    asked = importing.ImportOptions(**options)
    with opening(source) as (source, origin):
        if (kind := stored_format(source)) not in FOREIGN:
            raise FormatError(
                f"it is no {_FOREIGN_LISTED} file, so it takes no options for importing; "
                "open it as it is, and change it with --set or overrides"
            )
        return importing.read(Original.of(kind, source), origin, asked, overrides)


def read_weights(
    source: Path | bytes, network: Network, format: str | None = None, *, partial: bool = False
) -> Contents:
    """Read a network's weights from a file that must fit it.

    With `partial`, or from another tool's safetensors file, take only those that match by name.
    """
    with opening(source) as (source, origin):
        kind = format or stored_format(source)
        if kind == "ini" and isinstance(source, Path) and source.suffix.lower() == ".ini":
            raise FormatError("an INI file holds no weights; name a .safetensors or .bin file")
        if kind == "state":
            raise FormatError("it is a device's state; --load it into the model that was converted")
        if kind in ("bin", "ini"):  # A .bin file has no magic number to recognize it by.
            return bin_format.read(_content(source), network)
        if kind in FOREIGN:
            shapes = {name: x.shape[1:] for name, x in network.trace.inputs.items()}
            contents = read_foreign(source, input_shape=shapes)
        else:
            contents = model_file.read(source, origin)
        if partial or contents.description is None:
            from nntrain.formats import by_name

            return by_name.matching_weights(contents, network, origin)
        check_fit(contents.weights, network)
        return contents
