"""Finding a checkpoint's folder, by its path or by its name on the Hugging Face Hub."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

from nntrain.errors import FormatError, require
from nntrain.formats import model_file

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
TEMPLATE = "prompt_template.txt"
"""Our own file, with the text around a tuned language model's prompts."""
COMPANIONS = (
    TEMPLATE,
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "vocab.*",
    "merges.txt",
)
"""The files that say how a checkpoint's inputs are made. A tuned copy keeps them."""
SENTENCE_FILES = ("modules.json", "*sentence*.json", "*_Pooling/config.json")

_SCHEME = "hf:"
_CACHED = re.compile(r"/models--(?P<name>[^/]+)/snapshots/(?P<revision>[^/]+)$")


def is_hub_name(source: object) -> bool:
    return str(source).lower().startswith(_SCHEME) and not Path(str(source)).exists()


def is_checkpoint(source: Path | bytes) -> TypeGuard[Path]:
    """Whether it is `hf:OWNER/NAME`, or a folder with a `config.json` and no model of ours."""
    if not isinstance(source, Path):
        return False
    if not (source / CONFIG).is_file():
        return is_hub_name(source)
    with suppress(FormatError):
        return not model_file.read_metadata(source / WEIGHTS)
    return True


def is_adapter(source: Path | bytes) -> TypeGuard[Path]:
    """Whether it is a folder with LoRA adapters alone."""
    return isinstance(source, Path) and (source / ADAPTER_CONFIG).is_file()


def name_of(folder: Path) -> str:
    """What `transformers` calls a checkpoint: its name if it was downloaded, or else its path."""
    cached = _CACHED.search(folder.as_posix())
    return cached["name"].replace("--", "/") if cached else str(folder.absolute())


def pinned_source(folder: Path) -> Path:
    """What finds the same checkpoint later. A downloaded one is found on any machine."""
    cached = _CACHED.search(folder.as_posix())
    return Path(f"{_SCHEME}{name_of(folder)}@{cached['revision']}") if cached else folder.absolute()


def source_of(name: str) -> Path:
    """The inverse of `name_of`."""
    return Path(name if Path(name).is_absolute() or Path(name).exists() else _SCHEME + name)


def folder_of(source: Path) -> Path:
    """The checkpoint's folder. `hf:OWNER/NAME[@REVISION]` is downloaded, unless it is cached."""
    if not is_hub_name(source):
        return source
    hub = require("huggingface_hub", "hub", "a checkpoint's name")
    name, _, revision = source.as_posix()[len(_SCHEME) :].partition("@")
    weights = WEIGHTS, "model-*.safetensors", f"{WEIGHTS}.index.json"
    wanted = [CONFIG, *weights, *COMPANIONS, *SENTENCE_FILES]
    try:
        # The commit is that of the config, as in `transformers`. Some mirrors' APIs name another.
        commit = Path(hub.hf_hub_download(name, CONFIG, revision=revision or None)).parent.name
        return Path(hub.snapshot_download(name, revision=commit, allow_patterns=wanted))
    except Exception as error:  # Its HTTP client's errors have no common base with its own.
        cause = " ".join(str(error).split())[:300]
        raise FormatError(f"cannot download it ({cause}); check the name and the network") from None


def read_json(path: Path, kind: type = dict) -> Any:
    """The object or list in a checkpoint's file. It is empty if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else kind()
    except (OSError, ValueError, RecursionError) as error:
        raise FormatError(f"cannot read its {path.name} ({error}); use another copy") from None
    if not isinstance(content, kind):
        raise FormatError(f"its {path.name} holds no JSON {kind.__name__}; use another copy")
    return content
