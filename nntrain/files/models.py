"""Opening a model from a file of any format, with its backbones and its overrides."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nntrain.config import parse_ini, read_ini
from nntrain.config.ini import origin_of_file
from nntrain.errors import ConfigError, FormatError, Origin
from nntrain.files.dispatch import opening, read_foreign, stored_format
from nntrain.formats import Contents, model_file
from nntrain.interop.foreign import FOREIGN
from nntrain.network import Description, plugins
from nntrain.network.description import RESERVED, check_layer_count, override, target_of


def read_model(
    source: Path | bytes, profile: str | None = None, overrides: Sequence[str] = ()
) -> Contents:
    """A model from an INI file, a model file or a run's folder, with each `--set` applied."""
    with opening(source) as (source, origin):
        kind = stored_format(source)
        if kind == "ini":
            return _read_ini(source, origin, profile, overrides)
        if profile:
            raise ConfigError("only an INI file has profiles; leave the profile out")
        if kind in FOREIGN:
            return read_foreign(source, overrides)
        contents = Contents() if kind == "bin" else model_file.read(source, origin)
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
    # Overrides for a backbone's layers must wait until those have been spliced in.
    own = {*RESERVED, *(section.name for section in sections)}
    early = [each for each in overrides if target_of(each) in own]
    description = Description.of(override(sections, early), origin)
    plugins.load_named(description.model)
    contents = Contents(description)
    if any("backbone" in section for section in description.layers):
        from nntrain.files import backbones

        contents = backbones.splice(description, origin.folder, profile, read_model)
    assert contents.description
    late = [each for each in overrides if each not in early]
    return replace(contents, description=contents.description.overridden(late))
