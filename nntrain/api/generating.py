"""The arguments of `Model.generate`, and the way from a prompt to tokens and back to text."""

import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real

import numpy as np

from nntrain.errors import ConfigError, DataError
from nntrain.training import Learner

MAX_TOKENS = 64


def continuation(
    learner: Learner,
    prompt: str | Sequence[int],
    most: int,
    temperature: float,
    on_text: Callable[[str], object] | None,
) -> str | list[int]:
    from nntrain.data.tokens import TextDecoder
    from nntrain.training.generating import check_model, generate

    if not (isinstance(most, Integral) and most >= 0):
        raise ConfigError(f"max_tokens must be a whole number, 0 or more, got {most!r}")
    if not (isinstance(temperature, Real) and 0 <= temperature < math.inf):
        raise ConfigError(f"temperature must be a number, 0 or more, got {temperature!r}")
    check_model(learner.network)
    known = learner.preprocessing.decoder
    decoder = known if isinstance(known, TextDecoder) else None
    if not isinstance(prompt, str):
        numbers = np.asarray(prompt)
        if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
            raise DataError(f"a prompt is one text or one list of tokens, got {prompt!r:.60}")
        ends = decoder.ends if decoder else ()
        return list(generate(learner.engine, numbers.tolist(), int(most), temperature, ends))
    if not decoder:
        raise DataError(
            "the model has no tokenizer; train it on 'type = text', or in Python give token numbers"
        )
    tokens, text = decoder.prompt(prompt), ""
    new = generate(learner.engine, tokens, int(most), temperature, decoder.ends)
    for piece in decoder.pieces(tokens, new):
        text += piece
        if on_text:
            on_text(piece)
    return text
