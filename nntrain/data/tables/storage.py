"""A growing buffer that moves from memory to a temporary file when it becomes large."""

import tempfile
import weakref
from io import FileIO
from pathlib import Path

import numpy as np

from nntrain.data.files import FileArray, read_at
from nntrain.data.ports import Array, Rows
from nntrain.errors import DataError

MAX_BYTES_IN_MEMORY = 16 << 20


class SpillBuffer:
    """Unlike `tempfile.SpooledTemporaryFile`, it can be read by several threads at once."""

    def __init__(self) -> None:
        self.size, self._held = 0, bytearray()
        self._file: FileIO | None = None

    def write(self, content: bytes) -> None:
        self._held += content
        self.size += len(content)
        if self.size > MAX_BYTES_IN_MEMORY:
            self._spill()

    def _spill(self) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            while self._held:
                del self._held[: self._file.write(self._held)]
        except OSError as error:
            raise DataError(
                f"a table this large goes through a temporary file, which failed: {error}; "
                "set TMPDIR to a folder with room"
            ) from None

    def read(self, offset: int, size: int) -> bytearray:
        if self._file is None:
            return self._held[offset : offset + size]
        content = bytearray(size)
        read_at(self._file, [[content]], [offset])
        return content

    def matrix(self, width: int) -> Rows:
        """All that was written, as rows of float64. It is valid while the buffer exists."""
        if self._file is None:
            return np.frombuffer(self._held).reshape(-1, width)
        shape = (self.size // (8 * width), width)
        return FileArray(Path("a temporary file"), shape, np.dtype(float), 0, 8 * width, self._file)

    def add_texts(self, texts: list[str]) -> Array:
        """Append texts, each after its length, and return their offsets."""
        encoded = [text.encode(errors="surrogatepass") for text in texts]
        sizes = np.array([len(each) + 4 for each in encoded], np.int64)
        offsets = self.size + np.cumsum(sizes) - sizes
        self.write(b"".join(len(each).to_bytes(4) + each for each in encoded))
        return offsets

    def texts(self, offsets: Array) -> list[str]:
        return [
            self.read(at + 4, int.from_bytes(self.read(at, 4))).decode(errors="surrogatepass")
            for at in offsets.astype(np.int64).tolist()
        ]
