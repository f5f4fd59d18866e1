"""The settings that a sweep may try, as `--vary` gives them."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from nntrain.errors import ConfigError, Origin, Problems
from nntrain.network import Description

Params = dict[str, Any]
"""A trial's values by `SECTION.KEY`. Each is text from a list, or a number from a range."""

ORIGIN = Origin("--vary")

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\s*\.\.\s*({_NUMBER})\s*(?::\s*(log|{_NUMBER}))?", re.IGNORECASE)


@dataclass(frozen=True)
class Space:
    distributions: Mapping[str, Any]
    """Optuna's distributions, by `SECTION.KEY`."""

    @classmethod
    def parse(cls, texts: Sequence[str]) -> "Space":
        distributions: dict[str, Any] = {}
        for text in texts:
            key, _, values = (part.strip() for part in text.partition("="))
            if "." not in key or not values:
                example = "hidden.unit=32,64 or drop.dropout_rate=0..0.5"
                message = f"expected SECTION.KEY=VALUES, such as {example}, got {text!r}"
                raise ConfigError(message, ORIGIN)
            if key.lower() in distributions:
                raise ConfigError(f"{key} is varied twice; put its values in one list", ORIGIN)
            try:
                distributions[key.lower()] = _distribution(values)
            except (ValueError, OverflowError) as rule:
                raise ConfigError(f"{text!r}: {rule}", ORIGIN) from None
        return cls(distributions)

    @property
    def size(self) -> float:
        """How many combinations there are: infinitely many, with a range that has no step."""
        return math.prod(map(_count, self.distributions.values()))

    def text(self) -> dict[str, str]:
        """Describe the space in a way that depends neither on spelling nor on Optuna's version."""
        return {
            key: json.dumps(
                x.choices
                if isinstance(x, CategoricalDistribution)
                else [x.low, x.high, x.step, x.log]
            )
            for key, x in self.distributions.items()
        }

    def grid(self) -> Iterator[Params]:
        """Yield every combination. The last key changes fastest."""
        for index in range(int(self.size)):
            params = {}
            for key, distribution in reversed(list(self.distributions.items())):
                index, position = divmod(index, int(_count(distribution)))
                params[key] = _value(distribution, position)
            yield params

    def assignments(self, params: Params) -> tuple[str, ...]:
        """Return the values as `--set` takes them. Trials with equal results here are the same."""
        return tuple(f"{key}={value_text(params[key])}" for key in self.distributions)

    def check(self, description: Description) -> None:
        """Refuse a key or a value that no trial could take. Combinations are not checked."""
        with Problems() as problems:
            for key, distribution in self.distributions.items():
                # Which keys a section takes depends on its type, which may vary too.
                kind = f"{key.rpartition('.')[0]}.type"
                kinds = _extremes(self.distributions[kind]) if kind in self.distributions else []
                bases = [[f"{kind}={each}"] for each in kinds] or [[]]
                for value in _extremes(distribution):
                    setting = f"{key}={value_text(value)}"
                    errors = [_fault(description, [*base, setting]) for base in bases]
                    if all(errors) and errors[0]:
                        problems.add(errors[0])


def _fault(description: Description, assignments: list[str]) -> ConfigError | None:
    try:
        description.overridden(assignments, ORIGIN.source).canonical(None)
    except ConfigError as error:
        return error if ORIGIN.source in str(error) else None
    return None


def value_text(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _distribution(text: str) -> Any:
    if match := _RANGE.fullmatch(text):
        return _range(match[1], match[2], (match[3] or "").lower())
    if re.match(rf"{_NUMBER}\s*\.\.", text):
        raise ValueError("a range is LOW..HIGH, LOW..HIGH:log or LOW..HIGH:STEP")
    values = [value.strip() for value in text.removesuffix("|").split("|" if "|" in text else ",")]
    if not all(values):
        raise ValueError("a value is missing; remove the separator")
    return CategoricalDistribution(list(dict.fromkeys(values)))


def _range(first: str, last: str, spacing: str) -> Any:
    log, low, high = spacing == "log", Decimal(first), Decimal(last)
    step = None if log or not spacing else Decimal(spacing)
    if not low < high or not math.isfinite(high - low):
        raise ValueError("a range goes from a lower number to a higher one")
    if (log and low <= 0) or (step is not None and step <= 0):
        raise ValueError("a range with :log must start above 0, and a step must be above 0")
    if step:
        high = low + math.floor((high - low) / step) * step
    if not re.search("[.eE]", first + last + spacing):
        return IntDistribution(int(low), int(high), log=log, step=int(step or 1))
    return FloatDistribution(float(low), float(high), log=log, step=float(step) if step else None)


def _count(distribution: Any) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices)
    step = distribution.step
    return round((distribution.high - distribution.low) / step) + 1 if step else math.inf


def _value(distribution: Any, position: int) -> object:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[position]
    return min(distribution.low + position * distribution.step, distribution.high)


def _extremes(distribution: Any) -> Sequence[object]:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices
    return distribution.low, distribution.high
