"""Texts as padded token numbers, from a vocabulary of words or from a `tokenizer.json`."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from nntrain.data.ports import Array
from nntrain.errors import DataError, require

RESERVED = 2
"""Token 0 pads, and token 1 stands for every word that the vocabulary lacks."""

# Chinese and Japanese have no spaces, so each of their characters is a token.
_CJK = "\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"(?:[^\W{_CJK}]|[\u0300-\u036f\u0900-\u0dff])"
_WORD = rf"{_LETTER}+(?:'{_LETTER}+)*|\S"


def words(text: str) -> list[str]:
    return re.findall(_WORD, unicodedata.normalize("NFKC", text).casefold().replace("’", "'"))


def vocabulary_of(texts: Iterable[str], size: int) -> tuple[str, ...]:
    """The most frequent words, so that there are at most `size` tokens."""
    counts = Counter(word for text in texts for word in words(text))
    return tuple(sorted(counts, key=lambda word: (-counts[word], word))[: size - RESERVED])


class Tokenizer(Protocol):
    size: int
    padding: int

    def numbers(self, texts: Sequence[str], length: int) -> list[list[int]]: ...


class WordTokenizer:
    padding = 0

    def __init__(self, vocabulary: Sequence[str]) -> None:
        self._numbers = {word: number for number, word in enumerate(vocabulary, RESERVED)}
        self.size = len(vocabulary) + RESERVED

    def numbers(self, texts: Sequence[str], length: int) -> list[list[int]]:
        return [[self._numbers.get(word, 1) for word in words(text)[:length]] for text in texts]


class FileTokenizer:
    """The tokenizer in a `tokenizer.json`, which adds its own special tokens."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._by_length: dict[int, Any] = {}
        tokenizer = load_tokenizer(description)
        self.size = tokenizer.get_vocab_size()
        usual = (tokenizer.token_to_id(token) for token in ("[PAD]", "<pad>"))
        padding = json.loads(description).get("padding")
        self.padding = padding["pad_id"] if padding else next(filter(None, usual), 0)

    def numbers(self, texts: Sequence[str], length: int) -> list[list[int]]:
        if length not in self._by_length:
            # The library's releases differ in how truncation is set, but read the same file.
            cut = {
                "max_length": length,
                "strategy": "LongestFirst",
                "direction": "Right",
                "stride": 0,
            }
            settings = json.loads(self._description) | {"truncation": cut, "padding": None}
            self._by_length[length] = load_tokenizer(json.dumps(settings))
        try:
            return [self._by_length[length].encode(text).ids[:length] for text in texts]
        except Exception as error:
            raise DataError(f"the tokenizer failed at a length of {length}: {error}") from None


def load_tokenizer(description: str) -> Any:
    """A tokenizer that is ready to encode, from `tokenizers` 0.x or 1.x."""
    library = require("tokenizers", "text", "a tokenizer.json")
    try:
        tokenizer = library.Tokenizer.from_str(description)
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # Releases before 1.0 raise nothing more specific.
        raise DataError(f"the tokenizer is not a valid tokenizer.json ({error})") from None


def padded(tokens: Tokenizer, texts: Sequence[str], length: int, *, mask: bool = False) -> Array:
    """A row of `length` token numbers for each text. With `mask`, 1 for tokens and 0 after."""
    out = np.full((len(texts), length), 0 if mask else tokens.padding, np.float64)
    for row, numbers in zip(out, tokens.numbers(texts, length)):
        row[: len(numbers)] = 1 if mask else numbers
    return out
