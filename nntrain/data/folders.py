"""Samples that are files, with a folder for each class."""

import os
import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from nntrain.config import PropertyError
from nntrain.data.decoder import Decoder
from nntrain.data.files import reading
from nntrain.data.labels import class_numbers, dense_labels
from nntrain.data.ports import Array, Port, Rows, Shape, Signature
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import ClassCodes, Samples, Selection
from nntrain.errors import DataError, Problems, warn

_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
_MAX_ERRORS = 20


def visible(folder: Path) -> list[Path]:
    """A folder's entries in natural order, without hidden files and those of operating systems."""
    with reading(folder):
        paths = [
            p for p in folder.iterdir() if p.name[0] != "." and p.name.lower() not in _SYSTEM_FILES
        ]
    return sorted(paths, key=lambda path: natural_order(path.name))


def natural_order(name: str) -> tuple[list[Any], str]:
    """A sort key that puts `2` before `10`, and ignores letter case."""
    parts = re.split(r"(\d{1,18})", unicodedata.normalize("NFC", name).casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The visible files at any depth. Links are followed, unless they form a cycle."""
    if (real := folder.resolve()) not in above:
        for path in visible(folder):
            yield from walk(path, (*above, real)) if path.is_dir() else [path]


def find_files(root: Path, suffixes: Collection[str], noun: str) -> list[Path]:
    """The files of one kind under `root`, or `root` itself if it is a file."""
    if not root.is_dir():
        return [root]
    found, others = list[Path](), list[Path]()
    for path in walk(root):
        (found if path.suffix.lower() in suffixes else others).append(path)
    kinds = f"{noun} ({', '.join(suffixes)})"
    if not found:
        raise DataError(f"{root} holds no {kinds}; check the path and the type")
    if others:
        warn(f"{_subject(others)} left out, since only {kinds} are read")
    return found


def class_of(path: Path, root: Path) -> str | None:
    """The name of the subfolder of `root` that holds a file, at any depth."""
    parts = path.relative_to(root).parts
    return unicodedata.normalize("NFC", parts[0]) if len(parts) > 1 else None


def group_of(path: Path, root: Path, pattern: str) -> str | None:
    """What the pattern's first parentheses, or else all of it, match in a file's path."""
    match = re.search(pattern, unicodedata.normalize("NFC", path.relative_to(root).as_posix()))
    return (match[min(1, match.re.groups)] or None) if match else None


def check_group(pattern: str | None, split_by: str | None) -> None:
    if pattern and split_by == "latest":
        raise PropertyError("group", "split_by = latest would divide groups; remove one of them")
    try:
        re.compile(pattern or "")
    except re.error as error:
        message = f"group is no regular expression ({error}); write one such as /([^/_]+)_"
        raise PropertyError("group", message) from None


def _subject(paths: Sequence[Path]) -> str:
    return f"{paths[0]} is" if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more are"


class FileDecoder(Decoder):
    """A decoder that makes one sample of each file, for a model with a single input."""

    suffixes: ClassVar[tuple[str, ...]]
    noun: ClassVar[str]

    def reader(self, signature: Signature) -> Callable[[Path], Array]:
        """The function that decodes a file to the shape of the model's input."""
        raise NotImplementedError

    def decode(self, x: Any, signature: Signature) -> Sequence[Array] | None:
        items = x if isinstance(x, list | tuple) else [x]
        if not (items and all(isinstance(item, str | os.PathLike) for item in items)):
            return None
        paths = [p for item in items for p in find_files(Path(item), self.suffixes, self.noun)]
        return [np.stack(list(map(self.reader(signature), paths)))]


def only_input(signature: Signature, noun: str) -> Port:
    if len(signature.inputs) != 1:
        raise DataError(
            f"{noun} feed one input, but the model has {len(signature.inputs)}; "
            "give the data as arrays, or from a source of your own"
        )
    return signature.inputs[0]


class DecodeCache:
    """Decodes files when they are read, and keeps the first results, up to `room` bytes."""

    def __init__(
        self, paths: Sequence[Path], decode: Callable[[Path], Array], shape: Shape, room: int
    ) -> None:
        self._paths, self._decode, self._room = paths, decode, room
        self._kept: dict[int, Array] = {}
        self.shape = (len(paths), *shape)

    def __getitem__(self, rows: Array) -> Array:
        return np.stack([self._one(row) for row in rows.tolist()], dtype=np.float32)

    def _one(self, row: int) -> Array:
        if (array := self._kept.get(row)) is None:
            array = self._decode(self._paths[row])
            if array.nbytes <= self._room:
                self._kept[row], self._room = array, self._room - array.nbytes
        return array


class FolderSamples(Samples):
    """Files under `root`. Those with labels lie in a folder that is named after their class."""

    decoder_type: ClassVar[type[FileDecoder]]

    def __init__(
        self,
        root: Path,
        classes: tuple[str, ...],
        cache: int,
        labelled: bool,
        group: str | None = None,
        without: Path | None = None,
    ) -> None:
        """`group` is a pattern on the path. The folder `without` holds no samples."""
        self.root, self._group = root, group
        paths = find_files(root, self.decoder_type.suffixes, self.decoder_type.noun)
        self._classes, self._cache, self._names = classes, cache, np.array([], str)
        if labelled:
            paths = _in_classes(root, paths, without)
            self._names = np.array([class_of(path, root) for path in paths])
        self.paths, self.count = paths, len(paths)

    def classes_of(self, rows: Selection) -> tuple[str, ...] | None:
        if self._classes or not len(self._names):
            return self._classes or None
        return tuple(sorted(set(self._names[rows].tolist()), key=natural_order))

    def inputs(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        assert isinstance(learned.decoder, FileDecoder)
        read = learned.decoder.reader(signature)
        return [DecodeCache(self.paths, read, signature.inputs[0].shape, self._cache)]

    def labels(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        if not signature.labels:
            return []
        if len(signature.labels) > 1:
            raise DataError(f"a folder gives one label, but the model has {len(signature.labels)}")
        classes = learned.classes(0) or ()
        names, codes = np.unique(self._names, return_inverse=True)
        numbers = class_numbers(codes, names.tolist(), classes, self.describe, str.casefold)
        return [dense_labels(numbers, signature.labels[0], classes, self.describe)]

    def strata(self) -> Array | None:
        return np.unique(self._names, return_inverse=True)[1] if len(self._names) else None

    def groups(self) -> Array | None:
        if not self._group:
            return None
        names = [group_of(path, self.root, self._group) for path in self.paths]
        if None in names:
            path = self.paths[names.index(None)].relative_to(self.root).as_posix()
            raise DataError(
                f"group = {self._group} finds nothing in {path!r}; correct the pattern, or rename "
                "the file"
            )
        return np.array(names)

    def class_codes(self) -> ClassCodes | None:
        names, codes = np.unique(self._names, return_inverse=True)
        return ClassCodes(codes, names.tolist()) if len(names) else None

    def verify(self, arrays: Sequence[Rows], rows: Selection) -> None:
        with Problems() as problems:
            for row in rows:
                with problems.gather():
                    arrays[0][np.array([row])]
                if len(problems.errors) == _MAX_ERRORS:
                    break

    def input_checksum(self, array: Rows, rows: Selection) -> int:
        """Use only the files' names and sizes, since decoding them takes as long as an epoch."""
        crc = 0
        for path in (self.paths[row] for row in rows):
            with reading(path):
                crc = zlib.crc32(ascii((path.name, path.stat().st_size)).encode(), crc)
        return crc

    def describe(self, row: int) -> str:
        return str(self.paths[row])

    def captions(self, rows: Array) -> tuple[list[str], list[list[str]]]:
        return ["file"], [[self.describe(row)] for row in rows]


def _in_classes(root: Path, paths: list[Path], without: Path | None) -> list[Path]:
    folders = [path for path in visible(root) if path.is_dir()] if root.is_dir() else []
    apart = {path.name for path in folders if without and path.resolve() == without.resolve()}
    inside = [p for p in paths if class_of(p, root) and p.relative_to(root).parts[0] not in apart]
    if not inside:
        raise DataError(
            f"{root} has no folders of classes; put each file in a folder that is named after its "
            "class, and give the folder above those"
        )
    if loose := [path for path in paths if not class_of(path, root)]:
        warn(f"{_subject(loose)} left out, since only files in a class's folder have a label")
    filled = {path.relative_to(root).parts[0] for path in inside}
    if empty := [path for path in folders if path.name not in filled | apart]:
        warn(
            f"{_subject(empty)} empty, and does not count as a class; to keep it as one, list it "
            "in classes = ..."
        )
    return inside
