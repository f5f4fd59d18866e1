"""Data that comes from Python: arrays, a generator's function, or a data frame."""

from typing import Any

from nntrain.data.ports import Signature, is_frame
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import Samples
from nntrain.data.source import Source, open_content
from nntrain.data.stream import Stream
from nntrain.data.varied import Augmented


def source_type(content: object) -> type[Source]:
    """The class whose fields are the keys that such data takes."""
    if is_frame(content):
        from nntrain.data.tables.source import TableSource

        return TableSource
    return Source if callable(content) else Augmented


def open_python(
    content: Any, source: Any, signature: Signature, learned: Preprocessing | None
) -> Samples | Stream:
    """`source` is of the `source_type` of `content`."""
    if is_frame(content):
        return source.open_tables(source.in_memory(content), signature, learned)
    if isinstance(content, tuple | list) and len(content) == 2 and is_frame(content[0]):
        from nntrain.data.tables.frames import FrameWithLabels

        return FrameWithLabels(content[0], content[1], source)
    return open_content(content, source.classes)
