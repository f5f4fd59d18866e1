"""INI files in NNTrainer's dialect, with section inheritance and profiles.

The standard `configparser` misreads this dialect (indented keys, `x=1#c`, `[]`, continuation) and
drops line numbers, so the line reader is ours.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nntrain.config.properties import Entry, Section, make_entry, parse_properties
from nntrain.errors import ConfigError, Origin, Problems, suggest, warn

MAX_BYTES = 16 << 20
MAX_INHERITANCE = 64
MAX_PROBLEMS = 20

_NOT_UTF8 = "this is not UTF-8 text; save the file as UTF-8"

_HEADER = re.compile(r"\[(?P<names>[^\[\]]*)\]\s*(?:[#;].*)?")
_KEY = re.compile(r"(?P<key>[^\[\]]+?)\s*(?:\[\s*(?P<profile>[^\[\]]+?)\s*\])?")
_QUOTED = re.compile(r"""(?P<quote>["'])(?P<value>.*?)(?:(?P=quote)(?P<rest>.*)|\Z)""")
_COMMENT = re.compile(r"[#;].*")
_UNDECODED = re.compile(r"[\udc80-\udcff]")
_NEW_STATEMENT = re.compile(r"\s*(?:\[[^\]]*\]\s*$|\w+\s*=)")


@dataclass
class _RawSection:
    """A section as it is written in the file, before profiles and inheritance are applied."""

    origin: Origin
    parents: list[str] = field(default_factory=list)
    entries: dict[tuple[str, str], Entry] = field(default_factory=dict)
    """Each entry is stored under its key and its profile."""

    def add(self, entries: Iterable[Entry], profile: str) -> None:
        for entry in entries:
            old = self.entries.get((entry.key, profile))
            if old and entry.key == "type":
                message = f"type is also set at line {old.origin.line}, and sections of one name"
                warn(f"{message} are merged; for two layers, rename one", entry.origin)
            elif old and old.value != entry.value:
                message = f"this {entry.key} replaces that of line {old.origin.line}; remove one"
                warn(message, entry.origin)
            self.entries[entry.key, profile] = entry


def read_ini(path: Path, profile: str | None = None, **options: Any) -> list[Section]:
    """Read a file as `parse_ini` does. Relative paths in it start from the file's folder."""
    origin = origin_of_file(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read it: {error.strerror}; check the path", origin) from None
    return parse_ini(content, origin, profile, **options)


def origin_of_file(path: Path) -> Origin:
    return Origin(str(path), folder=(path.resolve() if path.is_symlink() else path).parent)


def parse_ini(
    content: bytes,
    origin: Origin,
    profile: str | None = None,
    *,
    needs_profile: bool = True,
    templates: bool = False,
    problems: Problems | None = None,
) -> list[Section]:
    """Parse a file's bytes into its sections, in order. Templates are kept only on request.

    With `needs_profile`, it is an error if no key of the file belongs to the profile. Given
    `problems`, a line that cannot be read is added to them and skipped.
    """
    if len(content) > MAX_BYTES:
        raise ConfigError(f"an INI file may have {MAX_BYTES >> 20} MB at most; is it one?", origin)
    # A comment may be in any encoding, as in NNTrainer; `_raw_sections` refuses the rest.
    text = content.decode("utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise ConfigError(_NOT_UTF8, origin)
    with nullcontext(problems) if problems else Problems() as line_problems:
        raw_sections = _raw_sections(text, origin, line_problems)
    profiles = _profiles(profile)
    if profile and needs_profile:
        _check_profile(profile, raw_sections, origin)
    with Problems() as problems:
        inheritance, sections = _Inheritance(raw_sections, profiles), []
        for name, raw in raw_sections.items():
            with problems.gather():
                sections.append(Section(name, inheritance.entries(name), raw.origin))
            if inheritance.too_deep or len(problems.errors) >= MAX_PROBLEMS:
                break
    return [section for section in sections if templates or not section.name.startswith("_")]


def _lines(text: str, origin: Origin, problems: Problems) -> Iterator[tuple[int, str]]:
    """Yield each line with its number. A line that ends in a backslash is joined to the next."""
    first, pieces = 0, list[str]()
    for number, line in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        if pieces and _NEW_STATEMENT.match(line):
            where = replace(origin, line=number - 1)
            if _COMMENT.search(pieces[-1]):
                warn(
                    f"this comment ends in '\\', which hides line {number}; remove the '\\'", where
                )
            elif not pieces[-1].rstrip().endswith("|"):
                message = f"the last '\\' joins line {number} to this one; remove it"
                problems.add(ConfigError(message, where))
        first, line = first if pieces else number, line.rstrip()
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield first, "".join(pieces).strip()
            pieces.clear()


def _raw_sections(text: str, file: Origin, problems: Problems) -> dict[str, _RawSection]:
    raw_sections: dict[str, _RawSection] = {}
    raw = None
    for number, line in _lines(text, file, problems):
        if not line or line[0] in "#;":
            continue
        origin = replace(raw.origin if raw else file, line=number)
        if _UNDECODED.search(line) and _UNDECODED.search(_without_comment(line)):
            raise ConfigError(_NOT_UTF8, replace(origin, section=None))
        if header := _HEADER.fullmatch(line):
            name, *parents = (part.strip() for part in header["names"].split(":"))
            if name or raw is None:
                raw = raw_sections.setdefault(
                    name.lower(), _RawSection(replace(origin, section=name))
                )
                raw.parents += [parent.lower() for parent in parents]
        elif line.startswith("["):
            message = f"expected [section] alone on its line, got {line[:60]!r}"
            problems.add(ConfigError(message, replace(origin, section=None)))
            raw = _RawSection(origin)  # Keep its keys out of the previous section.
        else:
            with problems.gather():
                profile, entries = _assignment(line, origin)
                if raw is None:
                    warn(f"{entries[0].key} is ignored; move it under a [section]", origin)
                else:
                    raw.add(entries, profile)
        if len(problems.errors) >= MAX_PROBLEMS:
            break
    if problems.errors[1:] and raw is None:
        problems.errors.clear()
        raise ConfigError(
            "it is no INI file: it does not start with a [section]; name a model", file
        )
    return raw_sections


def _without_comment(line: str) -> str:
    left, _, right = line.partition("=")
    quoted = _QUOTED.fullmatch(right.strip())
    return left + quoted["value"] if quoted else _COMMENT.sub("", line)


def _assignment(line: str, origin: Origin) -> tuple[str, list[Entry]]:
    """Parse a `key[profile] = value` line into its profile and its entries."""
    left, equals, right = (part.strip() for part in line.partition("="))
    key = _KEY.fullmatch(left)
    if not (equals and key):
        hint = "write '=' in place of ':'" if ":" in line else "a comment starts with '#'"
        raise ConfigError(f"expected key = value, got {line[:60]!r}; {hint}", origin)
    profile = (key["profile"] or "").lower()
    quoted = _QUOTED.fullmatch(right)
    if quoted and not (quoted["rest"] or "").lstrip().startswith(","):
        if rest := _COMMENT.sub("", quoted["rest"] or "").strip():
            warn(f"{rest!r} after the closing quote is ignored; move it inside", origin)
        return profile, [make_entry(key["key"], quoted["value"], origin)]
    return profile, parse_properties(f"{key['key']}={_COMMENT.sub('', right)}", origin)


def _profiles(profile: str | None) -> list[str]:
    """List the profiles that apply, lowest priority first: `a_b` gives "", `a` and `a_b`."""
    words = profile.lower().split("_") if profile else []
    return ["_".join(words[:n]) for n in range(len(words) + 1)]


def _check_profile(profile: str, raw_sections: dict[str, _RawSection], origin: Origin) -> None:
    known = {name for raw in raw_sections.values() for _, name in raw.entries if name}
    if not known.intersection(_profiles(profile)):
        hint = suggest(profile, known) if known else f"write key[{profile}] = value"
        raise ConfigError(f"no key belongs to the profile {profile!r}; {hint}", origin)


class _Inheritance:
    def __init__(self, raw_sections: dict[str, _RawSection], profiles: list[str]) -> None:
        self._sections, self._profiles = raw_sections, profiles
        self._resolved: dict[str, dict[str, Entry]] = {}
        self._depth: dict[str, int] = {}
        self.too_deep = False

    def entries(self, name: str, children: tuple[str, ...] = ()) -> dict[str, Entry]:
        """Return a section's own entries, and those it inherits. The leftmost parent wins."""
        raw = self._sections[name]
        if name in children:
            cycle = " -> ".join([*children[children.index(name) :], name])
            raise ConfigError(f"sections inherit in a cycle: {cycle}; remove a parent", raw.origin)
        if len(children) + self._depth.get(name, 0) > MAX_INHERITANCE:
            self.too_deep = True
            message = f"inheritance may be {MAX_INHERITANCE} sections deep at most; flatten it"
            raise ConfigError(message, self._sections[children[0]].origin)
        if name in self._resolved:
            return self._resolved[name]
        entries = {
            key: entry
            for profile in self._profiles
            for (key, wanted), entry in raw.entries.items()
            if wanted == profile
        }
        for parent in raw.parents:
            if parent not in self._sections:
                hint = suggest(parent, self._sections)
                raise ConfigError(f"there is no [{parent}] to inherit from; {hint}", raw.origin)
            for key, entry in self.entries(parent, (*children, name)).items():
                origin = replace(entry.origin, section=raw.origin.section)
                entries.setdefault(key, replace(entry, origin=origin))
        self._depth[name] = max((self._depth[parent] + 1 for parent in raw.parents), default=0)
        self._resolved[name] = entries
        return entries


def render_ini(sections: Iterable[Section]) -> str:
    """Write sections as text that `parse_ini` reads back to the same names, keys and values."""
    return "\n".join(
        f"[{section.name}]\n" + "".join(map(_render_entry, section.entries.values()))
        for section in sections
    )


def _render_entry(entry: Entry) -> str:
    value = entry.value
    if re.search(r"""[#;|]|^["'\s]|[\\\s]$""", value):
        quote = "'" if '"' in value else '"'
        value = "" if quote in value else quote + value + quote
    if not value or re.search(r"[\r\n\0]", value):
        raise ConfigError(f"an INI file cannot hold {entry.key} = {entry.value!r}", entry.origin)
    return f"{entry.key} = {value}\n"
