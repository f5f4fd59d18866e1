"""Collects the layers of an imported model while its importer walks the file."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from nntrain.config import Section
from nntrain.errors import Error, FormatError, Origin
from nntrain.graph import Shape
from nntrain.graph.spec import show
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.options import ImportOptions, OptionError
from nntrain.interop.importing.tensors import Const, Tensor
from nntrain.layers import Connection, Scope, Trace, layers
from nntrain.network.description import RESERVED
from nntrain.network.lowering import inputs_of, lower_layer
from nntrain.network.wiring import Wired

MAX_SAMPLE_SIZE = 2**31
"""The most elements in one sample of a tensor. Only a corrupt file asks for more."""

_SIZE_KEYS = {"fully_connected": "unit", "conv2d": "filters", "conv2dtranspose": "filters"}
_DATA_ERRORS = (ValueError, LookupError, TypeError, ArithmeticError)
"""The errors that Python and NumPy raise when a file's numbers are inconsistent."""


@dataclass(frozen=True)
class NodeLabel:
    """Identifies the node of the file that a layer came from, for names and messages."""

    name: str
    aliases: tuple[str, ...] = ()
    operator: str = "node"

    @property
    def names(self) -> set[str]:
        """Every name by which a user may refer to the node, in lower case."""
        return {name.lower() for name in (self.name, valid_name(self.name), *self.aliases) if name}

    def __str__(self) -> str:
        return f"{self.operator} {self.name!r}" if self.name else self.operator


@dataclass
class Draft:
    """A layer that is not yet part of a description, with its weights and its source node."""

    kind: str
    node: NodeLabel
    sources: tuple[Connection, ...]
    properties: dict[str, Any]
    weights: dict[str, Const] = field(default_factory=dict)
    renewed: dict[str, Shape] = field(default_factory=dict)
    """The weights that a new head does not take from the file, with their new shapes."""

    @property
    def size(self) -> int | None:
        """The number of units or filters of a dense or convolutional layer, and otherwise None."""
        return self.properties[_SIZE_KEYS[self.kind]] if self.kind in _SIZE_KEYS else None

    @property
    def can_be_head(self) -> bool:
        """Whether it can take a new size. That of a depthwise convolution is fixed by its input."""
        return self.size is not None and self.size != self.properties.get("groups")

    def section(self, name: str, origin: Origin) -> Section:
        sources = ", ".join(map(str, self.sources)) or None
        origin = replace(origin, section=name)
        return Section.of(name, origin, type=self.kind, input_layers=sources, **self.properties)


@dataclass(frozen=True)
class Defaults:
    """The training settings that a file brings with it. The user's options override them."""

    loss: str | None = None
    batch_size: int | None = None
    optimizer: Section | None = None
    trained: Collection[Hashable] | None = None
    """The keys of the constants that train."""
    decay: Mapping[Any, float] = field(default_factory=dict)
    """Weight decay, by the key of the constant."""


class Reshaping(NamedTuple):
    """One reshape of the file: its input's shape, the target as written, and the result's shape."""

    before: Shape
    written: Shape
    after: Shape


class Builder:
    """Appends layers, and lowers each at once to learn the shape of its output.

    `sizes` overrides the file's units or filters of dense and convolutional layers, by layer name.
    """

    def __init__(self, options: ImportOptions, sizes: Mapping[str, int] | None = None) -> None:
        self.options, self._sizes = options, sizes
        self.file_reshapings: Callable[[], Sequence[Reshaping]] = tuple
        """Returns the reshapes at the file's own input size, by importing it a second time."""
        self.clear()

    def clear(self) -> None:
        """Forget all that was added, so that the importer can read the file in another way."""
        self.drafts: dict[str, Draft] = {}
        self.inputs: list[str] = []
        self.outputs: list[tuple[str, Tensor]] = []
        self.tensors: dict[Any, Any] = {}
        """The file's tensors, under keys that the format chooses. Write-back reads them too."""
        self.stated = Defaults()
        self.batch = 1
        """The batch size that the file's shapes are written for."""
        self.heads: list[str] = []
        self.reshaped = False
        """Whether an input or a head has another size than in the file."""
        self.reshapings: list[Reshaping] = []
        self.notes: list[str] = []
        """What to tell the user, once, of how the model differs from the file."""
        self.metadata: Mapping[str, str] = {}
        """The file's metadata entries."""
        self.trace = Trace(False, np.dtype(np.float32), 0)
        self._node = NodeLabel("")
        self.after_head: set[str] = set()
        self._taken: Counter[str] = Counter(list(RESERVED))

    def refuse_unknown(self, nodes: Iterable[tuple[str, str]], known: Collection[str]) -> None:
        """Given each node's operator and name, refuse all unknown operators at once."""
        missing = defaultdict(list)
        for operator, name in nodes:
            if operator not in known:
                missing[operator].append(name)
        if missing:
            listed = "; ".join(
                f"{op} ({_list_nodes(names)})" for op, names in sorted(missing.items())
            )
            raise FormatError(
                f"it needs operators that nntrain lacks: {listed}. Export the model without them"
            )

    @contextmanager
    def node(self, name: str, *aliases: str, operator: str = "node") -> Iterator[None]:
        """Name the layers that are made in the block after a node, and report errors as its."""
        outer, self._node = self._node, NodeLabel(name, aliases, operator)
        try:
            yield
        except UnsupportedError as error:
            message = f"{self._node} needs {error.message}, which nntrain lacks"
            raise FormatError(f"{message}; export the model without it") from error
        except (FormatError, OptionError):
            raise
        except (Error, *_DATA_ERRORS) as error:
            reason = error.message if isinstance(error, Error) else str(error)
            if self.reshaped or self.heads:
                message = f"{self._node} does not take the new size: {reason}"
                raise OptionError(f"{message}. Check input_shape and output_layer") from None
            # Whether the file or the importer is at fault cannot be told from here.
            raise FormatError(
                f"nntrain cannot import {self._node} with these inputs: {reason}. If the file runs "
                "in its own runtime, export the model without that node"
            ) from None
        finally:
            self._node = outer

    def input(self, name: str, shape: Sequence[int | None], channels_last: bool = False) -> Tensor:
        """Add an input of the model. `shape` starts with the batch, and a size below 1 is free."""
        if not shape:
            raise FormatError(f"its input {name!r} has no batch axis; export the model with one")
        batch, *sizes = (max(int(size or 0), 0) for size in shape)
        if not self.inputs:
            self.batch = batch or 1
        is_nhwc = channels_last and len(sizes) == 3
        layer = self._name(name or "input")
        own = (sizes[2], *sizes[:2]) if is_nhwc else tuple(sizes)
        sample = self._sample_shape(name, layer, own)
        self.reshaped |= any(old not in (0, new) for old, new in zip(own, sample))
        stated = (
            {"shape": show(sample)}
            if sample[3:]
            else {"input_shape": show((1, 1, 1, *sample)[-3:])}
        )
        with self.node(name, operator="input"):
            x = self._append(layer, Draft("input", self._node, (), stated))
        self.inputs.append(layer)
        x = replace(x, axes=(x.axes[0], *x.axes[x.ndim - len(sample) :]))
        return x.channels_last() if is_nhwc else x

    def _sample_shape(self, name: str, layer: str, own: Shape) -> Shape:
        asked = self.options.input_shapes
        shape = next((asked[key] for key in (layer, name.lower(), None) if key in asked), own)
        shown = ":".join(str(size or "?") for size in own)
        extra = len(shape) - len(own)
        if extra < 0 or math.prod(shape[:extra]) > 1:
            raise OptionError(
                f"its input {name!r} is {shown or 1}, so input_shape cannot be {show(shape)}; "
                f"give {len(own)} size(s), without the batch"
            )
        if not all(shape):
            raise OptionError(
                f"its input {name!r} has a free size ({shown}); give input_shape (--input-shape)"
            )
        return shape[extra:]

    def output(self, name: str, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise FormatError(f"its output {name!r} depends on no input; export it without that")
        self.outputs.append((name, tensor))

    def layer(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        weights: Mapping[str, Const | None] | None = None,
        /,
        *,
        role: str = "",
        beside: Tensor | None = None,
        **properties: Any,
    ) -> Tensor:
        """Append a layer that reads its inputs in their stored layout, and return its output.

        A helper layer has a `role`, which becomes the suffix of its name. For a layer without
        inputs, `beside` is the tensor that it will be combined with. Properties that are None are
        left out.
        """
        base = self._node.name or self._node.operator
        name = self._name(f"{base}/{role}" if role else base)
        draft = Draft(
            kind,
            self._node,
            tuple(x.source for x in inputs),
            {key: value for key, value in properties.items() if value is not None},
            {key: replace(x, node=self._node.name) for key, x in (weights or {}).items() if x},
        )
        if draft.can_be_head:
            self._resize(name, draft)
        if any(map(self.follows_head, [beside] if beside else inputs)):
            self.after_head.add(name)
        y = self._append(name, draft)
        if draft.size and not draft.renewed:
            draft.properties |= _rounding_keys(draft)
        return y

    def quantize(self, x: Tensor, scale: float, zero_point: int) -> Tensor:
        """Round to int8 as the file does. Behind a new head, the file's range no longer holds."""
        if self.follows_head(x):
            return x
        keys: dict[str, Any] = {"scale": _shortest(scale), "zero_point": zero_point}
        return replace(self.layer("quantize", [x], role="quantize", **keys), axes=x.axes)

    def follows_head(self, x: Tensor) -> bool:
        return x.source.layer in self.after_head

    def _resize(self, name: str, draft: Draft) -> None:
        size = (self._sizes or {}).get(name, draft.size)
        if (self.options.output_layer or "").lower() in {name, *draft.node.names}:
            size = self.options.output_size or size
        elif size == draft.size:
            return
        self.reshaped |= size != draft.size
        draft.properties[_SIZE_KEYS[draft.kind]] = size
        self.heads.append(name)
        self.after_head.add(name)

    def _name(self, wanted: str) -> str:
        name = base = valid_name(wanted) or "layer"
        while name in self._taken:
            self._taken[base] += 1
            name = f"{base}_{self._taken[base]}"
        self._taken[name] += 1
        return name

    def _append(self, name: str, draft: Draft) -> Tensor:
        section, trace = draft.section(name, Origin()), self.trace
        wired = Wired(name, draft.kind, layers.create(section), section, draft.sources)
        scope = Scope(trace, name, name, True)
        y, *_ = trace.values[name] = lower_layer(wired, scope, inputs_of(wired, trace))
        if y.spec.size > MAX_SAMPLE_SIZE:
            raise ValueError(f"a sample of {show(y.shape)} is too large")
        for key, const in draft.weights.items():
            shape = trace.weights[f"{name}.{key}"].value.shape
            if _non_unit_sizes(shape) == _non_unit_sizes(const.shape) and name not in self.heads:
                draft.weights[key] = const.reshape(*shape)
            elif name in self.heads or self._sizes is not None or self._is_per_class(name, const):
                draft.weights[key], draft.renewed[key] = _resizable(const, shape), shape
                self.reshaped |= _non_unit_sizes(shape) != _non_unit_sizes(const.shape)
            else:
                raise ValueError(f"its {key} is {show(const.shape)}, where {show(shape)} is needed")
        self.drafts[name] = draft
        stored = (self.batch, *y.shape[1:])
        return Tensor(Connection(name), stored, tuple((axis,) for axis in range(y.ndim)))

    def _is_per_class(self, name: str, const: Const) -> bool:
        """A bias, scale or statistic behind a new head belongs to that head."""
        return name in self.after_head and len(_non_unit_sizes(const.shape)) <= 1


def _shortest(scale: float) -> float:
    """The number with the fewest digits that is the same float32."""
    return float(str(np.float32(scale)))


def _rounding_keys(draft: Draft) -> dict[str, Any]:
    """The keys that keep a product's weights on their levels, if its outputs have the scales."""
    w = draft.weights.get("filter") or draft.weights.get("weight")
    if not (w and w.levels and w.levels.scales.size in (1, draft.size)):
        return {}
    scales, low, high = w.levels
    steps = np.moveaxis(w.array, 0 if w.ndim > 2 else 1, -1) / scales.ravel()
    if not np.allclose(steps, np.rint(steps), rtol=0, atol=1e-3):
        return {}
    return {
        "weight_scale": list(map(_shortest, scales.ravel())),
        "weight_levels": None if (low, high) == (-127, 127) else [low, high],
    }


def _resizable(const: Const, shape: Shape) -> Const:
    """Return the constant with an inverse view that also accepts a weight of the new size."""
    long = [axis for axis, size in enumerate(const.shape) if size > 1]
    if max(len(long), len(_non_unit_sizes(shape))) > 1 or (not long and const.ndim == len(shape)):
        return const
    along = long[0] if long else const.ndim - 1
    vector = [-1 if axis == along else 1 for axis in range(const.ndim)]
    return const.viewed(const.array, lambda x: x.reshape(vector))


def _non_unit_sizes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def valid_name(name: str) -> str:
    return re.sub(r"[^\w\-./]+", "_", name.lower()).strip("_-./")


def _list_nodes(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3} more" if names[3:] else ""
    return f"node{'s' * (len(names) > 1)} {', '.join(map(repr, names[:3]))}{more}"
