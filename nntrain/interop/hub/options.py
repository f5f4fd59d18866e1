"""A checkpoint's JSON files as flat options, which an architecture reads as `${config:KEY}`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nntrain.config import to_text
from nntrain.errors import FormatError
from nntrain.interop.hub.folder import CONFIG, read_json
from nntrain.interop.hub.tokenizer import padding_token, tokenizer_of

_ACTIVATIONS = {
    "silu": "swish",
    "linear": "none",
    "gelu_python": "gelu",
    "quick_gelu": "sigmoid_gelu",
    "hardswish": "hard_swish",
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "tanh_gelu"),
}
_NEVER_SUPPORTED = {
    "auto_map": "it needs code of its own, which is never run",
    "quantization_config": "its weights are quantized; use the checkpoint that it was made from",
    "model_args": "its model_args change the architecture",
}
_POOLING_FLAGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}


def options_of(folder: Path) -> dict[str, str]:
    config = read_json(folder / CONFIG)
    for key in (key for key in _NEVER_SUPPORTED if config.get(key)):
        raise FormatError(f"{key} in its {CONFIG} is not supported: {_NEVER_SUPPORTED[key]}")
    labels = config.pop("id2label", None)
    count = len(labels) if isinstance(labels, dict) else config.get("num_classes")
    derived = {
        "model_type": config.get("model_type") or config.get("architecture"),
        "num_labels": count or config.get("num_labels", 2),
        "padding_index": padding_token(tokenizer_of(folder)),
    }
    return dict(_flattened(config | derived | _sentence_modules(folder)))


def _flattened(content: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """`{"a": {"b": [4, 5]}}` gives `a_b = 4,5` and `a_b_count = 2`. Nulls are left out."""
    for name, value in content.items():
        key = prefix + name.lower()
        if isinstance(value, dict):
            yield from _flattened(value, f"{key}_")
        elif text := "" if value is None else to_text(value):
            is_activation = key.endswith("_act") or "activation" in key
            yield key, _ACTIVATIONS.get(text, text) if is_activation else text
            if isinstance(value, list):
                yield f"{key}_count", str(len(value))


def _sentence_modules(folder: Path) -> dict[str, Any]:
    """What `sentence-transformers` puts behind the encoder."""
    found: dict[str, Any] = {}
    for module in read_json(folder / "modules.json", list):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            found["pooling"] = _pooling(read_json(folder / Path(module["path"]).name / CONFIG))
        elif kind == "Normalize":
            found["normalize"] = True
        elif kind == "Transformer":
            found["sentence"] = read_json(folder / "sentence_bert_config.json")
        else:
            raise FormatError(f"its module {kind} is not supported, only Pooling and Normalize")
    return found


def _pooling(config: Mapping[str, Any]) -> str:
    flags = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
    modes = [flag.removeprefix("pooling_mode_") for flag in flags]
    mode = to_text(config.get("pooling_mode") or [_POOLING_FLAGS.get(x, x) for x in modes])
    if mode not in _POOLING_FLAGS.values():
        raise FormatError(f"its pooling {mode!r} is not supported, only mean, cls and max")
    return mode
