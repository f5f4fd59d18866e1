"""INI files as models."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nntrain.config import parse_ini, read_ini, render_ini
from nntrain.errors import Origin
from nntrain.formats import bin as bin_format
from nntrain.formats.atomic import replacing
from nntrain.formats.contents import Contents
from nntrain.network import Description, Network
from nntrain.network.description import override


def read(
    source: Path | bytes, origin: Origin, profile: str | None, overrides: Sequence[str]
) -> Contents:
    sections = (
        read_ini(source, profile)
        if isinstance(source, Path)
        else parse_ini(source, origin, profile)
    )
    return Contents(Description.of(override(sections, overrides), origin))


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
