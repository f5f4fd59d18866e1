"""Opening a model from a file of any format, with its blocks, its backbones and its overrides."""

import fnmatch
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nntrain.config import Section, parse_ini, read_ini
from nntrain.config.ini import origin_of_file
from nntrain.errors import ConfigError, FormatError, Origin, Problems, suggest
from nntrain.files.dispatch import opening, read_foreign, stored_format
from nntrain.formats import Contents, blocks, model_file
from nntrain.interop.foreign import FOREIGN
from nntrain.interop.hub.folder import is_adapter, is_checkpoint
from nntrain.network import Description, plugins
from nntrain.network.description import (
    RESERVED,
    check_entries,
    check_layer_count,
    override,
    target_of,
)
from nntrain.network.patterns import frozen, is_pattern, matching, with_pattern_sections

_NO_PROFILES = "only an INI file has profiles; leave the profile out"


def read_model(
    source: Path | bytes, profile: str | None = None, overrides: Sequence[str] = ()
) -> Contents:
    """A model from an INI file, a model file or a run's folder, with each `--set` applied."""
    if is_checkpoint(source) or is_adapter(source):
        if profile:
            raise ConfigError(_NO_PROFILES, Origin(str(source)))
        return read_imported(source, overrides)
    with opening(source) as (source, origin):
        kind = stored_format(source)
        if kind == "ini":
            return _read_ini(source, origin, profile, overrides)
        if profile:
            raise ConfigError(_NO_PROFILES)
        if kind in FOREIGN:
            return read_foreign(source, overrides)
        contents = Contents() if kind in ("bin", "state") else model_file.read(source, origin)
        if contents.description is None:
            raise FormatError(
                "it holds weights but no layers; open its INI file, and --load this one"
            )
        return replace(contents, description=contents.description.overridden(overrides))


def read_imported(source: Path | bytes, overrides: Sequence[str] = (), **options: Any) -> Contents:
    """A checkpoint or another runtime's model file, with the options of `import_model`."""
    if is_adapter(source):
        from nntrain.interop.hub.adapters import base_of, with_adapters

        return with_adapters(read_imported(base_of(source), overrides, **options), source)
    if not is_checkpoint(source):
        return read_foreign(source, overrides, **options)
    from nntrain.interop.hub import reading
    from nntrain.interop.importing import ImportOptions

    asked = ImportOptions(**options)
    return with_frozen(reading.read(source, asked, overrides), asked.patterns)


def with_frozen(contents: Contents, patterns: Iterable[str]) -> Contents:
    """Freeze the weights and statistics of the layers that match, and of those in such a block."""
    assert contents.description
    named = {section.name: section for section in contents.description.layers}
    for pattern in patterns:
        inside = fnmatch.filter(named, f"{pattern}.*")
        for name in inside + fnmatch.filter(named, pattern) or matching(pattern, named):
            # An adapter is there to be trained, and keeps its layer's own weights frozen.
            has_adapter = "lora_rank" in named[name]
            named[name] = frozen(named[name], weights=not has_adapter, statistics=True)
    return replace(contents, description=replace(contents.description, layers=(*named.values(),)))


def _read_ini(
    source: Path | bytes, origin: Origin, profile: str | None, overrides: Sequence[str]
) -> Contents:
    origin = origin_of_file(source) if isinstance(source, Path) else origin
    sections, late = _expanded(_parsed(source, origin, profile), profile, overrides)
    patterns = [section for section in sections if is_pattern(section.name)]
    description = Description.of((s for s in sections if not is_pattern(s.name)), origin)
    check_layer_count(len(description.layers), origin)
    plugins.load_named(description.model)
    contents = Contents(description)
    if any("backbone" in section for section in description.layers):
        from nntrain.files import backbones

        contents = backbones.splice(description, origin.folder, profile, read_model)
    assert contents.description
    layers = tuple(with_pattern_sections(contents.description.layers, patterns))
    description = replace(contents.description, layers=layers)
    return replace(contents, description=description.overridden(late))


def _parsed(source: Path | bytes, origin: Origin, profile: str | None) -> list[Section]:
    """Read all sections. Lines that cannot be read are reported with the faults of the others."""
    with Problems() as problems:
        if isinstance(source, Path):
            sections = read_ini(source, profile, templates=True, problems=problems)
        else:
            sections = parse_ini(source, origin, profile, templates=True, problems=problems)
        for section in sections if problems.errors else ():
            with problems.gather():
                check_entries(section)
    return sections


def _expanded(
    sections: Sequence[Section], profile: str | None, overrides: Sequence[str]
) -> tuple[list[Section], list[str]]:
    """Expand the blocks. Also return the overrides of layers that blocks or backbones make."""
    own = {*RESERVED, *(section.name for section in sections if not is_pattern(section.name))}
    typed = {section.name for section in sections if "type" in section and section.name[:1] != "_"}
    early, late = [each for each in overrides if target_of(each) in own], list[str]()
    for each in overrides:
        # The last override wins, so one that follows a pattern is applied again after it.
        follows_pattern = any(is_pattern(target_of(earlier)) for earlier in late)
        if each not in early or (follows_pattern and target_of(each) in typed):
            late.append(each)
    document = blocks.Document(override(sections, early), profile)
    expanded = blocks.expand(document)
    overridden = {target_of(each) for each in early}
    for template in sections:
        if template.name.startswith("_") and template.name in overridden:
            _check_override(template, document)
    return expanded, late


def _check_override(template: Section, document: blocks.Document) -> None:
    """Refuse an override of a template that would change nothing."""
    origin = Origin("--set", section=template.name)
    if template.name not in document.consulted:
        message = "the sections that inherit from it would not change; set theirs, by a pattern"
        raise ConfigError(message, origin)
    is_layer = "." in template.name  # A block's layer has its keys checked as any layer has.
    for key in document.sections[template.name].entries:
        if key not in template and not is_layer:
            hint = suggest(key, template.entries, "it has")
            raise ConfigError(f"it has no key {key!r}; {hint}", origin)
