"""The types that a property can have, and how each is read from text and written back.

A reader raises ValueError with the rest of a sentence that starts with the key: "must be ...".
"""

import csv
import enum
import math
import os
import re
import types
from collections.abc import Callable
from configparser import ConfigParser
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Protocol,
    Self,
    Union,
    get_args,
    get_origin,
    runtime_checkable,
)

import numpy as np

from nntrain.errors import Origin, suggest

Reader = Callable[[str, Origin], Any]


@runtime_checkable
class Parsable(Protocol):
    """A type that reads itself from text, and whose `str` gives that text back."""

    def parse(self, text: str) -> object: ...


@dataclass(frozen=True)
class Bound:
    limit: float

    def allows(self, value: float) -> bool:
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{re.sub('(?<=.)(?=[A-Z])', ' ', type(self).__name__).lower()} {self.limit:.10g}"


class AtLeast(Bound):
    """In `Annotated`, this gives the least value of a numeric property."""

    def allows(self, value: float) -> bool:
        return value >= self.limit


class AtMost(Bound):
    """In `Annotated`, this gives the greatest value of a numeric property."""

    def allows(self, value: float) -> bool:
        return value <= self.limit


class Above(Bound):
    """In `Annotated`, this gives a limit that a numeric property must exceed."""

    def allows(self, value: float) -> bool:
        return value > self.limit


class Below(Bound):
    """In `Annotated`, this gives a limit that a numeric property must stay under."""

    def allows(self, value: float) -> bool:
        return value < self.limit


class Name(str):
    """The name of a layer, in lower case."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"[^\W_][\w\-./]*", text):
            raise ValueError("must be a letter or digit, then letters, digits and -_./")
        return cls(text.lower())


class Dimensions(NamedTuple):
    """The shape of one sample, typed as `channel:height:width` and aligned to the right."""

    channel: int
    height: int
    width: int

    @classmethod
    def parse(cls, text: str) -> Self:
        sizes = [size.strip() for size in text.split(":")]
        if len(sizes) > 4 or not all(size.isdecimal() and int(size) for size in sizes):
            raise ValueError("must be positive channel:height:width, such as 3:32:32 or 1:1:784")
        return cls(*[1, 1, *map(int, sizes)][-3:])

    def __str__(self) -> str:
        return ":".join(map(str, self))


class ByteSize(int):
    """An amount of memory, such as `256MB`. A KB is 1,024 bytes, an MB 1,024 KB, and so on."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d+(?:\.\d*)?)\s*(?:([kmgt])(?:i?b)?|b)", text.lower())
        if not match:
            raise ValueError("must be an amount with its unit, such as 256MB or 1.5GB")
        return cls(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))

    def __str__(self) -> str:
        power = max(n for n in range(5) if self % 1024**n == 0)
        return f"{self // 1024**power}{' KMGT'[power].strip()}B"


def _output_path(text: str, origin: Origin) -> Path:
    if os.name != "nt":
        if PureWindowsPath(text).drive and not text.startswith("//"):
            raise ValueError("must be a path of this machine, not of a Windows drive")
        text = text.replace("\\", "/")
    if "\0" in text:
        raise ValueError("must be a path")
    return (origin.folder or Path()) / os.path.expanduser(text)  # noqa: PTH111, which never raises


def _input_path(text: str, origin: Origin) -> Path:
    beside, here = _output_path(text, origin), _output_path(text, Origin())
    return here if os.path.exists(here) and not os.path.exists(beside) else beside  # noqa: PTH110


Count = Annotated[int, AtLeast(1)]
Positive = Annotated[float, Above(0)]
NonNegative = Annotated[float, AtLeast(0)]
Fraction = Annotated[float, AtLeast(0), Below(1)]
Pair = tuple[Count, Count]
InputPath = Annotated[Path, _input_path]
"""A path from the INI file's folder, or from the working directory if it exists only there."""
OutputPath = Annotated[Path, _output_path]
"""A path from the INI file's folder."""


def _boolean(text: str, origin: Origin) -> bool:
    if text.lower() not in ConfigParser.BOOLEAN_STATES:
        raise ValueError("must be true or false")
    return ConfigParser.BOOLEAN_STATES[text.lower()]


def _number(text: str, origin: Origin) -> float:
    try:
        value = float(text)
    except ValueError:
        comma = re.fullmatch(r"[-+]?\d*,\d+", text)
        raise ValueError("must be a number" + (", with a decimal point" if comma else "")) from None
    if not math.isfinite(value):
        raise ValueError("must be a finite number")
    return value


def _integer(text: str, origin: Origin) -> int:
    try:
        value = int(text) if re.fullmatch(r"[-+]?\d+", text) else _number(text, origin)
    except ValueError:
        raise ValueError("must be a whole number") from None
    if value != int(value):
        raise ValueError("must be a whole number")
    if abs(value) >= 2**63:
        raise ValueError("must be less than 2^63")
    return int(value)


def _choice(choices: dict[str, Any]) -> Reader:
    def read(text: str, origin: Origin) -> Any:
        if text.lower() not in choices:
            raise UnknownChoiceError(suggest(text, choices))
        return choices[text.lower()]

    return read


class UnknownChoiceError(ValueError):
    """A word is not among those allowed. The message suggests what to write instead."""


def _bounded(inner: Reader, bounds: list[Bound]) -> Reader:
    def read(text: str, origin: Origin) -> Any:
        value = inner(text, origin)
        if not all(bound.allows(value) for bound in bounds):
            raise ValueError(f"must be {' and '.join(map(str, bounds))}")
        return value

    return read


def _sequence(item: Reader, length: int | None) -> Reader:
    def read(text: str, origin: Origin) -> tuple[Any, ...]:
        if text[0] + text[-1] in ("[]", "()"):
            text = text[1:-1]
        try:
            cells = [cell.strip() for cell in next(csv.reader([text], skipinitialspace=True))]
        except csv.Error:
            raise ValueError("must be a list on one line") from None
        if not cells or not all(cells):
            raise ValueError("must be a list with an item between any two commas")
        if length and len(cells) not in (1, length):
            raise ValueError(f"must be one value, or {length} with commas between them")
        if length and re.fullmatch(r"\d+(\s*[x×: ]\s*\d+)+", text):
            raise ValueError("must have commas between its numbers")
        values = tuple(item(cell, origin) for cell in cells)
        return values * (length // len(values) if length else 1)

    return read


def _either(readers: list[Reader]) -> Reader:
    def read(text: str, origin: Origin) -> Any:
        for reader in readers[:-1]:
            try:
                return reader(text, origin)
            except ValueError:
                continue
        return readers[-1](text, origin)

    return read


_BASIC_READERS: dict[Any, Reader] = {
    bool: _boolean,
    int: _integer,
    float: _number,
    str: lambda text, origin: text,
    Path: _input_path,
}


def reader_for(annotation: Any) -> Reader:
    """Return the function that parses text into a value of a field's annotated type."""
    form, arguments = get_origin(annotation), get_args(annotation)
    if form is Annotated:
        inner, *metadata = arguments
        reader = next((item for item in metadata if callable(item)), None) or reader_for(inner)
        return _bounded(reader, [item for item in metadata if isinstance(item, Bound)])
    if form in (Union, types.UnionType):
        return _either([reader_for(kind) for kind in arguments if kind is not type(None)])
    if form is Literal:
        return _choice({to_text(choice).lower(): choice for choice in arguments})
    if form is tuple:
        return _sequence(reader_for(arguments[0]), None if ... in arguments else len(arguments))
    if annotation in _BASIC_READERS:
        return _BASIC_READERS[annotation]
    if isinstance(annotation, Parsable):
        return lambda text, origin: annotation.parse(text)
    if isinstance(annotation, enum.EnumType):
        return _choice({to_text(member).lower(): member for member in annotation})  # type: ignore[var-annotated]
    raise TypeError(f"a property cannot have the type {annotation!r}")


def to_text(value: object) -> str:
    """Write a value as a user would type it."""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, enum.Enum):
        return str(value.value)
    if isinstance(value, list | tuple | np.ndarray) and not isinstance(value, Parsable):
        return ",".join(_list_item(to_text(item)) for item in value)
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _list_item(text: str) -> str:
    needs_quotes = "," in text or text.startswith(('"', "[", "("))
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text
