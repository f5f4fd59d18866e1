"""INI files as models."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nntrain.config import parse_ini, read_ini, render_ini
from nntrain.config.ini import origin_of_file
from nntrain.errors import Origin
from nntrain.formats import backbones
from nntrain.formats import bin as bin_format
from nntrain.formats.atomic import replacing
from nntrain.formats.contents import Contents
from nntrain.network import Description, Network, plugins
from nntrain.network.description import RESERVED, override, target_of


def read(
    source: Path | bytes, origin: Origin, profile: str | None, overrides: Sequence[str]
) -> Contents:
    if isinstance(source, Path):
        sections, origin = read_ini(source, profile), origin_of_file(source)
    else:
        sections = parse_ini(source, origin, profile)
    # The layers of a backbone can be changed only once they are there.
    own = {*RESERVED, *(section.name for section in sections)}
    early = [each for each in overrides if target_of(each) in own]
    description = Description.of(override(sections, early), origin)
    plugins.load_named(description.model)
    contents = backbones.splice(description, origin.folder, profile)
    assert contents.description
    late = [each for each in overrides if each not in early]
    return replace(contents, description=contents.description.overridden(late))


def write(path: Path, network: Network, contents: Contents) -> None:
    _write(path, network.description)


def write_with_bin(path: Path, network: Network, contents: Contents) -> None:
    """`x.ini` and `x.bin`, where the first names the second as its `save_path`."""
    path = (
        path.with_suffix(".ini") if path.suffix.lower() in (".ini", ".bin") else Path(f"{path}.ini")
    )
    weights, description = path.with_suffix(".bin"), network.description
    model = description.model.without("save_path").with_values(save_path=weights.absolute())
    bin_format.write(weights, network, contents)
    _write(path, replace(description, model=model))


def _write(path: Path, description: Description) -> None:
    text = render_ini(description.canonical(path.parent))
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
