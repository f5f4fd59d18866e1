"""Reads property strings and INI files, and binds their entries to frozen dataclasses."""

from nntrain.config.binding import Property, PropertyError, bind, properties_of, unbind
from nntrain.config.ini import parse_ini, read_ini, render_ini
from nntrain.config.properties import Entry, Section, entries_of, parse_properties
from nntrain.config.registry import Registry
from nntrain.config.values import (
    Above,
    AtLeast,
    AtMost,
    Below,
    ByteSize,
    Count,
    Dimensions,
    Fraction,
    InputPath,
    Name,
    NonNegative,
    OutputPath,
    Pair,
    Positive,
    to_text,
)
