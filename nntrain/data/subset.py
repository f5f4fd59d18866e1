"""Leaving out some of a model's inputs, such as the weights of samples, which only a loss reads."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from nntrain.data.ports import Signature
from nntrain.data.preprocessing import Preprocessing
from nntrain.errors import DataError

T = TypeVar("T")


def of_inputs(learned: Preprocessing, kept: Sequence[int]) -> Preprocessing:
    """The preprocessing of a model that has only the inputs with these indices."""
    decoder = learned.decoder and learned.decoder.of_inputs(kept)
    return replace(learned, input_codings=tuple(map(learned.input_coding, kept)), decoder=decoder)


def read_inputs(
    read: Callable[[Signature, Preprocessing], T],
    signature: Signature,
    learned: Preprocessing,
    needed: Sequence[int],
) -> tuple[Signature, T]:
    """Read samples that hold the `needed` inputs, or else all. The signature tells which."""
    if len(needed) == len(signature.inputs):
        return signature, read(signature, learned)
    fewer = replace(signature, inputs=tuple(signature.inputs[index] for index in needed))
    try:
        return fewer, read(fewer, of_inputs(learned, needed))
    except DataError:
        with suppress(DataError):
            return signature, read(signature, learned)
        raise
