"""Saving a model as an INI file, alone or with a `.bin` file of its weights."""

from dataclasses import replace
from pathlib import Path

from nntrain.config import Section, render_ini
from nntrain.errors import note
from nntrain.formats import bin as bin_format
from nntrain.formats.atomic import check_writable, replacing
from nntrain.formats.contents import Contents
from nntrain.formats.nntrainer_dialect import translated, unknown_names, without_default_keys
from nntrain.network import Description, Network


def write(path: Path, network: Network, contents: Contents) -> None:
    _write(path, render_ini(_sections(path, network, network.description)))


def write_with_bin(path: Path, network: Network, contents: Contents) -> None:
    """Write `x.ini` and `x.bin`. The INI file names the other as its `save_path`."""
    path = (
        path.with_suffix(".ini") if path.suffix.lower() in (".ini", ".bin") else Path(f"{path}.ini")
    )
    weights, description = path.with_suffix(".bin"), network.description
    model = description.model.without("save_path", "weights")
    model = model.with_values(save_path=weights.absolute())
    sections = _sections(path, network, replace(description, model=model))
    # Whatever can fail is done first, so that a failure replaces neither file.
    text = render_ini(sections)
    check_writable(path)
    bin_format.write(weights, network, contents)
    _write(path, text)
    if unknown := unknown_names(sections):
        note(f"{path} is beyond NNTrainer, which does not know: {', '.join(unknown)}")


def _sections(path: Path, network: Network, description: Description) -> list[Section]:
    # The machine that reads the file may have no compiler.
    description = replace(description, model=description.model.without("backend"))
    description = translated(network, description)
    return list(without_default_keys(description, description.canonical(path.parent)))


def _write(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
