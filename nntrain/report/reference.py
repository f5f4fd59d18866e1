"""The reference of types and keys, read from the registries and their classes' docstrings."""

import ast
import enum
import functools
import inspect
import itertools
import textwrap
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from nntrain.config import ByteSize, Dimensions, Name, plugins, properties_of, to_text
from nntrain.config.values import Bound
from nntrain.data import Source, sources
from nntrain.data.splitting import Fold
from nntrain.data.tables.source import TableSource
from nntrain.data.varied import Augmented, Movable, Varied
from nntrain.errors import ConfigError, suggest
from nntrain.files.backbones import Backbone
from nntrain.layers import Connection, Layer, Weighted, layers
from nntrain.network import Settings
from nntrain.optim import Optimizer, Scheduler, optimizers, schedulers

WIDTH = 100


class Topic(NamedTuple):
    """The types that one kind of section can have."""

    page: str
    title: str
    where: str
    types: Mapping[str, type]
    shared: Mapping[type, str]
    """Base classes whose keys a page lists once, and their headings."""


TOPICS = (
    Topic(
        "model",
        "Model",
        "Keys of `[Model]`, and of a backbone's section.",
        {"model": Settings, "backbone": Backbone},
        {},
    ),
    Topic(
        "layers",
        "Layers",
        "The `type` of any section that is not reserved.",
        layers,
        {Layer: "Keys of every layer", Weighted: "Weight keys"},
    ),
    Topic(
        "optimizers",
        "Optimizers",
        "The `type` of `[Optimizer]`.",
        optimizers,
        {Optimizer: "Keys of every optimizer"},
    ),
    Topic(
        "schedulers",
        "Schedulers",
        "The `type` of `[LearningRateScheduler]`.",
        schedulers,
        {Scheduler: "Keys of every scheduler"},
    ),
    Topic(
        "data",
        "Data sources",
        "The `type` of `[train_set]`, `[valid_set]` and `[test_set]`.",
        sources,
        {
            Source: "Keys of every data source",
            TableSource: "Table keys",
            Varied: "Augmentation keys",
            Movable: "Keys that move pictures",
            Augmented: "Picture keys",
        },
    ),
)

_NOUNS: dict[Any, str] = {
    bool: "true or false",
    int: "whole number",
    float: "number",
    str: "text",
    Path: "path",
    Name: "name",
    Dimensions: "channel:height:width",
    ByteSize: "amount of memory",
    Fold: "fold/folds",
    Connection: "layer or layer(output)",
}


class Key(NamedTuple):
    name: str
    takes: str
    default: str | None
    """None if the key is required, and empty if it has no value by default."""
    meaning: str
    owner: type


def keys_of(cls: type) -> list[Key]:
    """List a class's own keys, and then those of its bases."""
    known, keys = properties_of(cls), dict[str, Key]()
    for base in cls.__mro__:
        for name in inspect.get_annotations(base):
            if name in known and name not in keys:
                field = known[name]
                default = "" if field.default is None else to_text(field.default)
                meanings = (_docstrings(each).get(name) for each in base.__mro__)
                meaning = next(filter(None, meanings), "")
                takes = _takes(field.annotation)
                keys[name] = Key(name, takes, None if field.required else default, meaning, base)
    return list(keys.values())


@functools.cache
def _docstrings(cls: type) -> dict[str, str]:
    """Read the strings that follow a class's fields, which Python keeps only in the source."""
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    except (OSError, TypeError, SyntaxError):
        return {}
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


def _takes(annotation: Any) -> str:
    form, arguments = get_origin(annotation), get_args(annotation)
    if form is Annotated:
        bounds = " and ".join(str(mark) for mark in arguments[1:] if isinstance(mark, Bound))
        return ", ".join(filter(None, [_takes(arguments[0]), bounds]))
    if form in (Union, types.UnionType):
        return "; or ".join(_takes(kind) for kind in arguments if kind is not type(None))
    if form is Literal or isinstance(annotation, enum.EnumType):
        return ", ".join(map(to_text, arguments or annotation))
    if form is tuple:
        count = "list" if ... in arguments else f"1 or {len(arguments)} values"
        return f"{count} ({_takes(arguments[0])})"
    return _NOUNS.get(annotation, "text")


def _paragraphs(cls: type) -> list[str]:
    text = vars(cls).get("__doc__") or ""
    if text.startswith(f"{cls.__name__}("):  # What `dataclass` makes up for a class without one.
        text = ""
    return [" ".join(part.split()) for part in inspect.cleandoc(text).split("\n\n")]


# For the terminal


def index() -> str:
    """List every type, with its first sentence."""
    plugins.load_installed()
    width, lines = max(len(name) for topic in TOPICS for name in topic.types), []
    for topic in TOPICS:
        lines += [f"{topic.title}. {topic.where}".replace("`", "")]
        for name, cls in sorted(topic.types.items()):
            lines += _wrapped(_paragraphs(cls)[0], f"  {name:{width}}  ") or [f"  {name}"]
        lines += [""]
    return "\n".join([*lines, "For a type's keys: nntrain describe TYPE"])


def describe(name: str) -> str:
    """Describe a type and all of its keys. Types of different kinds may share a name."""
    plugins.load_installed()
    name = name.strip("[] ").lower()
    found = [_type_text(name, topic) for topic in TOPICS if name in topic.types]
    if not found:
        hint = layers.retired.get(name) or suggest(name, {n for t in TOPICS for n in t.types})
        raise ConfigError(f"there is no type {name!r}; {hint}")
    return "\n\n".join(found)


def _type_text(name: str, topic: Topic) -> str:
    cls = topic.types[name]
    lines = [f"{name} ({topic.title.lower()})"]
    for paragraph in _paragraphs(cls):
        lines += _wrapped(paragraph, "  ")
    for heading, keys in itertools.groupby(keys_of(cls), lambda key: topic.shared.get(key.owner)):
        lines += ["", f"{heading or 'Keys'}:"]
        for key in keys:
            default = "(required)" if key.default is None else key.default and f"= {key.default}"
            lines += [f"  {key.name} {default}".rstrip()]
            lines += _wrapped(f"{key.meaning} Takes: {key.takes}.".lstrip(), " " * 6)
    return "\n".join(lines)


def _wrapped(text: str, first: str) -> list[str]:
    return textwrap.wrap(
        text.replace("`", ""), WIDTH, initial_indent=first, subsequent_indent=" " * len(first)
    )


# For docs/reference/keys


def pages() -> dict[str, str]:
    """Return the text of each Markdown page, by its file's name. Plug-ins are left out."""
    return {f"{topic.page}.md": "\n\n".join(_page(topic)) + "\n" for topic in TOPICS}


def _page(topic: Topic) -> Iterator[str]:
    ours = {
        n: cls for n, cls in sorted(topic.types.items()) if cls.__module__.startswith("nntrain.")
    }
    yield "<!-- Generated from the docstrings by `python tools/reference.py`. Edit those. -->"
    yield f"# {topic.title}"
    yield f"{topic.where} `nntrain describe TYPE` prints the same."
    yield ", ".join(f"[{name}](#{name})" for name in ours)
    for base, heading in topic.shared.items():
        yield f"## {heading}"
        yield _table(key for key in keys_of(base) if key.owner is base)
    for name, cls in ours.items():
        yield f"## {name}"
        yield from _paragraphs(cls)
        if own := [key for key in keys_of(cls) if key.owner not in topic.shared]:
            yield _table(own)
        for base, heading in list(topic.shared.items())[1:]:
            if issubclass(cls, base):
                yield f"It takes the [{heading.lower()}](#{heading.lower().replace(' ', '-')}) too."


def _table(keys: Iterable[Key]) -> str:
    rows = [("Key", "Takes", "Default", "Meaning"), ("---",) * 4]
    for key in keys:
        default = "required" if key.default is None else key.default and f"`{key.default}`"
        rows.append((f"`{key.name}`", key.takes, default, key.meaning))
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in rows)
