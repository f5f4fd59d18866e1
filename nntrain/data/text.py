"""Text for language models: packed into sequences, or as prompts with their answers."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nntrain.config import InputPath
from nntrain.data.decoder import Decoder
from nntrain.data.files import reading
from nntrain.data.folders import walk
from nntrain.data.ports import Array, Rows, Signature, format_list
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import Samples, Selection
from nntrain.data.source import Source, sources
from nntrain.data.tables.features import Column
from nntrain.data.tokens import TextDecoder, read_template
from nntrain.errors import DataError, Origin, located, warn

IGNORED = -1
"""The label of a step that does not count in the loss."""

_JSON_LINES = (".jsonl", ".ndjson", ".json")
_IN_A_FOLDER = (".txt", ".md", ".jsonl")


class Example(NamedTuple):
    """The tokens of a prompt and of its answer. A plain text has no prompt."""

    prompt: Sequence[int] | None
    answer: Array


@sources.register("text")
@dataclass(frozen=True, kw_only=True)
class TextSource(Source):
    """Text for a language model with `loss = cross_tokens`. Each label is the next token."""

    path: InputPath
    """A UTF-8 text, a `.jsonl` file, or a folder of `.txt`, `.md` and `.jsonl` files."""
    prompt: str = "prompt"
    """In JSON Lines, the field with the prompt. A line without it has plain text in `text`."""
    answer: str = "answer"
    """The field with the answer, which alone counts in the loss."""
    template: InputPath | None = None
    """A file with the text around each prompt, which stands in it as `{prompt}`."""
    tokenizer: InputPath | None = None
    """A `tokenizer.json`; by default the checkpoint's, and without one the bytes of UTF-8."""
    end_token: str | None = None
    """The token after each answer and each text; by default the checkpoint's, or the byte 0."""

    def open(self, signature: Signature, learned: Preprocessing | None) -> Samples:
        steps, count = _sizes(signature)
        decoder = self._decoder(learned.decoder if learned else None, steps)
        examples = [example for path in self._files() for example in self._read(path, decoder)]
        rows = [*_packed(examples, steps), *_answered(examples, steps, self.path)]
        x, y = np.zeros((len(rows), steps), np.int32), np.full((len(rows), steps), IGNORED, "i4")
        for inputs, labels, (tokens, first) in zip(x, y, rows):
            inputs[: len(tokens) - 1] = tokens[:-1]
            labels[first - 1 : len(tokens) - 1] = tokens[first:]
        if (most := max(x.max(initial=0), y.max(initial=0))) >= count:
            raise DataError(
                f"the text has the token {most}, but the model knows only {count} tokens; "
                "use the model's own tokenizer, or raise its in_dim and its last unit"
            )
        return TextSamples(x, y, decoder)

    def _decoder(self, known: Decoder | None, steps: int) -> TextDecoder:
        inherited = known.tokenizer if known else ""
        tokenizer = _text_of(self.tokenizer) if self.tokenizer else inherited
        decoder = TextDecoder(tokenizer=tokenizer, ends=() if tokenizer else (0,))
        if isinstance(known, TextDecoder) and tokenizer == inherited:
            decoder = known
        if self.end_token:
            if len(end := decoder.tokens(self.end_token, starts=False)) != 1:
                raise DataError(f"end_token must be one token, and {self.end_token!r} is not")
            decoder = replace(decoder, ends=tuple(dict.fromkeys([*end, *decoder.ends])))
        if self.template:
            decoder = replace(decoder, template=read_template(self.template))
        column = Column(name="text", kind="text", form="tokens", length=steps)
        return replace(decoder, inputs=((column,),) if tokenizer else ())

    def _files(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        found = (path for path in walk(self.path) if path.suffix.lower() in _IN_A_FOLDER)
        return sorted(path for path in found if path != self.template)

    def _read(self, path: Path, decoder: TextDecoder) -> Iterator[Example]:
        def example(prompt: str | None, text: str) -> Example:
            tokens = [*decoder.tokens(text, starts=prompt is None), *decoder.ends[:1]]
            return Example(None if prompt is None else decoder.prompt(prompt), np.array(tokens))

        if path.suffix.lower() not in _JSON_LINES:
            yield example(None, _text_of(path))
            return
        for number, line in enumerate(_text_of(path).split("\n"), 1):
            if line.strip():
                with located(Origin(str(path), number)):
                    found = example(*self._fields(line))
                if found.prompt is not None and not decoder.ends:
                    raise DataError("answers need a token that ends them; name it as end_token")
                yield found

    def _fields(self, line: str) -> tuple[str | None, str]:
        """A line's prompt, if it has one, and its answer or its text."""
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise DataError(f"it is not JSON ({cause}); write one object on each line") from None
        if not isinstance(record, dict):
            raise DataError("it is no JSON object; write one object on each line")
        is_plain = "text" in record and not record.keys() & {self.prompt, self.answer}
        for field in ["text"] if is_plain else [self.prompt, self.answer]:
            if field not in record:
                raise DataError(
                    f"it has no field {field!r}, only {format_list(list(record))}; name the fields "
                    "with the keys prompt and answer"
                )
            if not isinstance(record[field], str):
                raise DataError(f"its field {field!r} is not text; write it in quotes")
        return (None, record["text"]) if is_plain else (record[self.prompt], record[self.answer])


def _text_of(path: Path) -> str:
    with reading(path):
        return path.read_text("utf-8-sig")


def _sizes(signature: Signature) -> tuple[int, int]:
    """The length of the model's sequences, and the number of tokens that it knows."""
    ports = (*signature.inputs, *signature.labels)
    if not all(port.shape for port in ports):
        raise DataError("text has no shape of its own; write the sizes in place of auto")
    if len(ports) != 2 or ports[0].size != ports[1].size or not all(x.index_count for x in ports):
        raise DataError(
            "text is for a language model, with one input of tokens, logits for each step, and "
            "'loss = cross_tokens' in [Model]; for texts with classes, use type = csv"
        )
    return ports[0].size, min(port.index_count for port in ports)


def _packed(examples: Sequence[Example], steps: int) -> list[tuple[Array, int]]:
    """Cut the plain texts, joined, into sequences. Each comes with the place of its first label."""
    tokens = np.concatenate([[], *(x.answer for x in examples if x.prompt is None)])
    return [(tokens[start : start + steps + 1], 1) for start in range(0, len(tokens) - 1, steps)]


def _answered(examples: Sequence[Example], steps: int, path: Path) -> list[tuple[Array, int]]:
    """A sequence for each prompt that leaves room for some of its answer."""
    rows = [(np.append(x.prompt, x.answer), len(x.prompt)) for x in examples if x.prompt]
    if long := [len(tokens) - 1 for tokens, _ in rows if len(tokens) > steps + 1]:
        lost = sum(first > steps for _, first in rows)
        warn(
            f"{len(long)} of {len(rows)} examples are longer than the model's {steps} tokens: "
            f"{len(long) - lost} are cut short, and {lost} left out; all fit in "
            f"'input_shape = {max(long)}'",
            Origin(str(path)),
        )
    return [(tokens[: steps + 1], first) for tokens, first in rows if first <= steps]


class TextSamples(Samples):
    def __init__(self, x: Array, y: Array, decoder: TextDecoder) -> None:
        self._x, self._y, self._decoder, self.count = x, y, decoder, len(x)

    def reads_with(self, decoder: Decoder | None) -> bool:
        return decoder == self._decoder

    def fit(self, rows: Selection, signature: Signature) -> Preprocessing:
        return Preprocessing(decoder=self._decoder)

    def inputs(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        return [self._x]

    def labels(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        return [self._y]
