"""How a language model turns text into token numbers and back. It is saved with the model."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nntrain.data.files import reading
from nntrain.data.ports import Array, Signature
from nntrain.data.tables.layout import Layout
from nntrain.data.tables.text import load_tokenizer
from nntrain.errors import DataError

PLACEHOLDER = "{prompt}"

_PIECE = re.compile(r".{100000}.*?\S(?=\n)|.+", re.DOTALL)
"""A long text is tokenized in pieces, as the library takes some hundred bytes for each token."""


def read_template(path: Path) -> str:
    with reading(path):
        template = path.read_text("utf-8-sig")
    if PLACEHOLDER not in template:
        raise DataError(f"{path} has no {PLACEHOLDER}; write that where the prompt goes")
    return template


@dataclass(frozen=True, kw_only=True)
class TextDecoder(Layout):
    """Without a `tokenizer`, the tokens are the bytes of UTF-8.

    With one, it is also the layout of a table with the column `text`, to predict on.
    """

    kind = "text"

    ends: tuple[int, ...] = ()
    """The tokens that end a text. Training uses the first."""
    template: str = ""
    """The text around each prompt."""

    @cached_property
    def _library(self) -> Any:
        try:
            settings = json.loads(self.tokenizer) | {"truncation": None, "padding": None}
        except (ValueError, TypeError) as error:
            raise DataError(f"the tokenizer is not a valid tokenizer.json ({error})") from None
        return load_tokenizer(json.dumps(settings))

    def tokens(self, text: str, *, starts: bool = True) -> list[int]:
        """Only a text that `starts` a sequence gets the tokenizer's special tokens."""
        try:
            encoded = text.encode()
        except UnicodeError:
            raise DataError(f"{text!r:.40} is not valid Unicode; write it in UTF-8") from None
        if not self.tokenizer:
            return list(encoded)
        return [
            token
            for n, piece in enumerate(_PIECE.findall(text) or [""])
            for token in self._library.encode(piece, add_special_tokens=starts and not n).ids
        ]

    def prompt(self, text: str) -> list[int]:
        """A prompt's tokens. An empty one stands for the start of a new text."""
        framed = (self.template or PLACEHOLDER).replace(PLACEHOLDER, text)
        return self.tokens(framed) or list(self.ends[:1])

    def text(self, tokens: Sequence[int]) -> str:
        if self.tokenizer:
            return self._library.decode(list(tokens), skip_special_tokens=True)
        return bytes(min(token, 255) for token in tokens).decode(errors="replace")

    def pieces(self, prompt: Sequence[int], continuation: Iterable[int]) -> Iterator[str]:
        """Yield the text of tokens as they come. A character may take several of them."""
        # Some tokenizers drop the space before a first word, so the prompt is decoded too.
        tokens, text = list(prompt), self.text(prompt)
        done = len(text)
        for token in continuation:
            tokens.append(token)
            text = self.text(tokens)
            if len(text) > done and not text.endswith("\N{REPLACEMENT CHARACTER}"):
                yield text[done:]
                done = len(text)
        if text[done:]:
            yield text[done:]

    def decode(self, x: Any, signature: Signature) -> Sequence[Array] | None:
        return super().decode(x, signature) if self.tokenizer else None
