import enum
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nntrain.config import (
    ByteSize,
    Count,
    Dimensions,
    Fraction,
    InputPath,
    OutputPath,
    Pair,
    PropertyError,
    Section,
    bind,
    parse_properties,
    unbind,
)
from nntrain.errors import ConfigError, Origin


class Colour(enum.StrEnum):
    RED = "red"
    GREEN = "green"


@dataclass(frozen=True, kw_only=True)
class Thing:
    unit: Count
    rate: Fraction = 0.5
    on: bool = False
    size: Pair = (1, 1)
    names: tuple[str, ...] = ()
    shape: Dimensions | None = None
    colour: Colour = Colour.RED
    mode: Literal["fast", "slow"] = "fast"
    budget: ByteSize | None = None
    source: InputPath | None = None
    target: OutputPath | None = None

    def __post_init__(self):
        if self.unit == 13:
            raise PropertyError("unit", "unit must be lucky")


def thing(text, folder=None):
    origin = Origin("f.ini", 3, "s", folder)
    return bind(Thing, Section("s", origin=origin).updated(parse_properties(text, origin)), "thing")


keys = st.from_regex(r"[a-z_]{1,8}", fullmatch=True)
words = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=6)
counts = st.integers(1, 12)


@given(st.dictionaries(keys, st.text(min_size=1).filter(lambda text: '"' not in text)))
def test_property_strings_round_trip(values):
    text = " | ".join(f'{key.upper()} = "{value}"' for key, value in values.items())
    assert {e.key: e.value for e in parse_properties(text, Origin())} == values


@given(
    st.builds(
        Thing,
        unit=counts,
        rate=st.floats(0, 1, exclude_max=True),
        on=st.booleans(),
        size=st.tuples(counts, counts),
        names=st.lists(words, max_size=3).map(tuple),
        shape=st.none() | st.builds(Dimensions, counts, counts, counts),
        colour=st.sampled_from(Colour),
        budget=st.none() | st.integers(0, 2**42).map(ByteSize),
    ),
    st.booleans(),
)
def test_binding_round_trips(instance, defaults):
    assert bind(Thing, Section.of("s", **unbind(instance, defaults=defaults)), "thing") == instance


@given(st.sampled_from(list(Thing.__dataclass_fields__)), st.text())
def test_any_text_binds_or_is_refused_with_its_place(key, value):
    try:
        assert isinstance(thing(f"unit=1 | {key}={value}"), Thing)
    except ConfigError as error:
        assert str(error).startswith("f.ini:3: [s] ")


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("unit=1e3", "unit", 1000),
        ("size=3", "size", (3, 3)),
        ("size=[2, 3]", "size", (2, 3)),
        ("on=YES", "on", True),
        ("shape=10", "shape", (1, 1, 10)),
        ("shape=8:3:4:5", "shape", (3, 4, 5)),
        ("colour=Green", "colour", Colour.GREEN),
        ("budget=1.5 gb", "budget", 3 << 29),
        ("rate=1.26e-7", "rate", 1.26e-7),
        ("target=my data\\a.bin", "target", Path("my data/a.bin")),
    ],
)
def test_values_are_read_as_typed(text, key, value):
    assert getattr(thing(f"unit=1 | {text}"), key) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("units=1", "thing has no property 'units'; did you mean 'unit'?"),
        ("unit=0", "unit must be at least 1, got '0'"),
        ("unit=1.5", "unit must be a whole number, got '1.5'"),
        ("unit=13", "unit must be lucky"),
        ("rate=0.1", "thing needs unit; add 'unit = ...'"),
        ("unit=1|rate=0,1", "rate must be a number, with a decimal point, got '0,1'"),
        ("unit=1|rate=nan", "rate must be a finite number, got 'nan'"),
        ("unit=1|mode=slwo", "mode cannot be 'slwo'; did you mean 'slow'?"),
        ("unit=", "unit has no value; give it one, or leave the key out"),
        ("unit", "expected key=value, got 'unit'"),
    ],
)
def test_messages(text, message):
    with pytest.raises(ConfigError) as caught:
        thing(text)
    assert str(caught.value) == f"f.ini:3: [s] {message}"


def test_all_problems_come_together():
    with pytest.raises(ConfigError) as caught:
        thing("unit=0 | rate=2 | color=red")
    assert len(str(caught.value).splitlines()) == 3


def test_an_input_is_looked_for_beside_the_file_then_in_the_working_directory():
    folder = Path("models")
    folder.mkdir()
    Path("a").touch()
    both = thing("unit=1 | source=a | target=a", folder)
    assert (both.source, both.target) == (Path("a"), folder / "a")
    (folder / "a").touch()
    assert thing("unit=1 | source=a", folder).source == folder / "a"
