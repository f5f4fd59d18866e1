"""Loads any `.ms` file as an inference model in the current schema."""

from dataclasses import dataclass
from pathlib import Path

from nntrain.errors import FormatError
from nntrain.interop.ms import training
from nntrain.interop.ms.container import MsFile, parse
from nntrain.interop.ms.schema import OLD
from nntrain.interop.ms.upgrade import upgraded


@dataclass(frozen=True)
class Source:
    content: bytes
    whole: MsFile
    """The whole model in the current schema, including any nodes for training."""
    forward: MsFile
    """The nodes that lead to the predictions. Each tensor keeps its index in the file."""
    is_outdated: bool

    @property
    def is_for_training(self) -> bool:
        return bool(training.optimizer_nodes(self.whole))


def load(content: bytes, folder: Path | None) -> Source:
    stored = parse(content)
    whole = upgraded(stored) if stored.schema is OLD else stored
    return Source(content, whole, training.forward_part(whole), stored.schema is OLD)


def recognizes(content: bytes) -> bool:
    """Whether the bytes parse. The old schema has no identifier, so nothing else tells."""
    try:
        parse(content)
    except FormatError:
        return False
    return True
