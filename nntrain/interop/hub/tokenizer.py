"""A checkpoint's tokenizer, as the content of a `tokenizer.json`."""

from pathlib import Path
from typing import Any

from nntrain.interop.hub.folder import read_json

_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer")


def tokenizer_of(folder: Path) -> dict[str, Any]:
    """Its `tokenizer.json`, or else BERT's tokenizer for its `vocab.txt`, or else nothing."""
    return read_json(folder / "tokenizer.json") or _wordpiece(folder)


def padding_token(tokenizer: dict[str, Any]) -> int | None:
    """What it pads with. The `pad_token_id` of some checkpoints is another token."""
    if padding := tokenizer.get("padding"):
        return padding["pad_id"]
    tokens = tokenizer.get("added_tokens", ())
    return next((x["id"] for x in tokens if x["content"] in ("[PAD]", "<pad>")), None)


def _wordpiece(folder: Path) -> dict[str, Any]:
    path, settings = folder / "vocab.txt", read_json(folder / "tokenizer_config.json")
    kind = settings.get("tokenizer_class") or _WORDPIECE_CLASSES[0]
    if not (path.exists() and kind.startswith(_WORDPIECE_CLASSES)):
        return {}
    words = path.read_text("utf-8-sig").removesuffix("\n").split("\n")
    vocabulary = {word: number for number, word in enumerate(words)}
    added = {x: vocabulary[x] for x in _SPECIAL} | read_json(folder / "added_tokens.json")
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": x, "special": x in _SPECIAL, "normalized": x not in _SPECIAL}
            | flags
            for x, number in added.items()
        ],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": ["[CLS]", vocabulary["[CLS]"]],
            "sep": ["[SEP]", vocabulary["[SEP]"]],
        },
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }
