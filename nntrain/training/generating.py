"""Continuing a text with a language model, one token at a time."""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from nntrain.backends import allocate
from nntrain.compiler import Graph
from nntrain.errors import ConfigError, DataError, TrainingError, note
from nntrain.graph import Array, Key, Role, Value
from nntrain.layers import Layer
from nntrain.layers.attention import DotProduct
from nntrain.layers.axes import axis_of
from nntrain.layers.cache import KeyValueCache
from nntrain.layers.embedding import Embedding
from nntrain.layers.inputs import InputLayer
from nntrain.layers.positions import PositionalEncoding, PositionEmbedding, RotaryEncoding
from nntrain.layers.routing import Concat, Slice, Split
from nntrain.metrics.probabilities import softmax
from nntrain.network import Network
from nntrain.ops.activation import Softmax
from nntrain.runtime import Executable
from nntrain.training.engine import Engine

_PREFILL = 32
"""A long prompt is read so many tokens at a time."""
_LEAST_CAPACITY = 128
_TOKENS, _POSITIONS = Key(Role.DATA, "tokens"), Key(Role.DATA, "positions")
_LOGITS = Key(Role.OUTPUT)
_KNOWS_POSITIONS = (PositionEmbedding, PositionalEncoding, RotaryEncoding)


class Generator:
    """The programs that read new tokens, and the cache of keys and values that they share."""

    def __init__(self, engine: Engine, capacity: int) -> None:
        self.engine, self.capacity, self.length = engine, capacity, 0
        self._cached: dict[str, Array] = {}
        self._programs: dict[int, Executable] = {}

    def _program(self, steps: int) -> Executable:
        """Only the program for a single token computes logits."""
        if steps not in self._programs:
            engine, cache = self.engine, KeyValueCache(steps, self.capacity)
            trace = engine.network.lower(False, engine.dtype, cache)
            outputs = {Key(Role.OUTPUT, name): rows for name, rows in cache.new.items()}
            outputs |= {_TOKENS: cache.tokens, _POSITIONS: cache.positions}
            if steps == 1:
                (y,) = trace.outputs.values()
                outputs[_LOGITS] = y.node.inputs[0] if isinstance(y.node.op, Softmax) else y
            for name in cache.new.keys() - self._cached.keys():
                size = self.capacity * cache.new[name].shape[-1]
                self._cached[name] = allocate(size, engine.dtype)
            program = engine.compile(Graph(outputs), 1)
            self._programs[steps] = Executable(
                program,
                engine.backend,
                allocate(program.plan.size),
                engine.weights,
                state=self._cached,
            )
        return self._programs[steps]

    def read(self, tokens: Sequence[int]) -> Array:
        """Add tokens to the text, and return the logits for the one that follows them."""
        while tokens:
            steps = _PREFILL if len(tokens) > _PREFILL else 1
            program = self._program(steps)
            buffers, positions = program.outputs, np.arange(self.length, self.length + steps)
            buffers[_TOKENS][0], buffers[_POSITIONS][0] = tokens[:steps], positions
            with self.engine.backend.running(program.loaded):
                program.run(1)
            for name, cached in self._cached.items():
                new = buffers[Key(Role.OUTPUT, name)].reshape(steps, -1)
                cached.reshape(self.capacity, -1)[positions] = new
            tokens, self.length = tokens[steps:], self.length + steps
        return buffers[_LOGITS].ravel()


def generate(
    engine: Engine, prompt: Sequence[int], most: int, temperature: float, ends: Collection[int]
) -> Iterator[int]:
    """Yield up to `most` tokens. One of the `ends` stops the text, and is not yielded."""
    network = engine.network
    limit, text = _context_length(network), list(prompt)
    if not 0 < len(text) <= limit:
        room = f"the model has positions for {limit}; shorten it" if text else "give it some"
        raise DataError(f"the prompt has {len(text)} tokens; {room}")
    # A few round sizes spare the native back end a compilation for each prompt.
    capacity = min(limit, max(_LEAST_CAPACITY, 1 << (len(text) + most - 1).bit_length()))
    generator, unread = Generator(engine, int(capacity)), list(text)
    rng = np.random.default_rng(network.settings.seed)
    for _ in range(most):
        if generator.length == capacity:
            if len(text) == capacity + 1:
                note(f"the model has {limit} positions, so from here on it forgets the start")
            generator.length, unread = 0, text[-generator.capacity // 2 :]
        logits = generator.read(unread).astype(np.float64)
        if not math.isfinite(top := logits.max()):
            raise TrainingError("the logits are not finite; look for huge values in the weights")
        if temperature:
            token = rng.choice(len(logits), p=softmax((logits - top) / temperature))
        else:
            token = int(logits.argmax())
        if token in ends:
            return
        text += (unread := [token])
        yield text[-1]


def check_model(network: Network) -> None:
    """Refuse a model whose steps meet anywhere but in causal attention."""
    trace = network.trace
    tokens, y = next(iter(trace.inputs.values())), next(iter(trace.outputs.values()))
    is_language_model = (
        len(trace.inputs) == len(trace.outputs) == 1
        and [y.shape[-1]] == list(trace.indices.values())
        and tokens.shape[-1] == tokens.spec.size == y.spec.size // y.shape[-1]
    )
    if not is_language_model:
        raise ConfigError(
            "it is no language model, which takes tokens, and gives each step a score for each "
            "token of its embedding; for other models, use predict",
            network.description.model.origin,
        )
    for node in network.layers.values():
        layer, inputs = node.layer, [trace.values[x.layer][0] for x in node.sources]
        if isinstance(layer, DotProduct):
            fault = "" if layer.causal_mask else "has no causal_mask, so it sees later tokens"
        elif isinstance(layer, (InputLayer, Embedding, *_KNOWS_POSITIONS)):
            fault = ""
        else:
            mixes = any(x.ndim - 2 in _mixed_axes(layer, x) for x in inputs) or layer.sees_rows
            has_rows = not inputs and trace.values[node.name][0].shape[-2:-1] > (1,)
            fault = "works across the steps, which only attention may" * (mixes or has_rows)
        if fault:
            raise ConfigError(f"cannot generate: {node.kind} {fault}", node.section.origin)


def _mixed_axes(layer: Layer, x: Value) -> Collection[int]:
    if isinstance(layer, Concat | Slice | Split) and layer.axis is not None:
        return [axis_of(x, layer.axis)]
    return layer.mixes(x)


def _context_length(network: Network) -> float:
    """The most tokens that the model has positions for."""
    layers = [node.layer for node in network.layers.values()]
    learned = [x.in_dim - x.first_position for x in layers if isinstance(x, PositionEmbedding)]
    stated = [x.max_timestep or math.inf for x in layers if isinstance(x, PositionalEncoding)]
    return min([math.inf, *learned, *stated])
