"""Any `.ms` file as an inference model of the current schema."""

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
    """In the current schema, with the nodes for training if it has them."""
    forward: MsFile
    """What leads to the predictions. Each tensor keeps the place that it has in the file."""
    is_outdated: bool

    @property
    def is_for_training(self) -> bool:
        return bool(training.optimizer_nodes(self.whole))


def load(content: bytes, folder: Path | None) -> Source:
    stored = parse(content)
    whole = upgraded(stored) if stored.schema is OLD else stored
    return Source(content, whole, training.forward_part(whole), stored.schema is OLD)


def recognizes(content: bytes) -> bool:
    """The old schema has no mark, so a file of it is known only by being one."""
    try:
        parse(content)
    except FormatError:
        return False
    return True
