"""The planner, on random lifetimes and on random graphs."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nntrain.backends import allocate, view
from nntrain.backends.numpy.evaluation import evaluate
from nntrain.compiler import packing
from nntrain.compiler.packing import Block, live_bytes, pack
from nntrain.graph import Input, Role, Spec, Weight
from nntrain.training import Engine, Mode

from harness import Probe, assert_same, network

blocks = st.tuples(st.integers(1, 9), st.integers(0, 12), st.integers(0, 6)).map(
    lambda drawn: Block(64 * drawn[0], drawn[1], drawn[1] + drawn[2])
)


@pytest.mark.parametrize("thorough", [0, 100])
@given(st.lists(blocks, max_size=40))
def test_blocks_that_live_at_once_lie_apart(monkeypatch, thorough, blocks):
    monkeypatch.setattr(packing, "_THOROUGH", thorough)
    offsets, size = pack(blocks)
    assert size >= max(live_bytes(blocks))
    for (a, at_a), (b, at_b) in itertools.combinations(zip(blocks, offsets), 2):
        if a.first <= b.last and b.first <= a.last:
            assert at_a + a.size <= at_b or at_b + b.size <= at_a
        assert max(at_a + a.size, at_b + b.size) <= size


LAYERS = [
    ("type=fully_connected | unit=4", 1),
    ("type=conv2d | filters=2 | kernel_size=3 | padding=same", 1),
    ("type=conv2d | filters=2 | kernel_size=1 | activation=relu", 1),
    ("type=pooling2d | pooling=max | pool_size=2 | padding=same", 1),
    ("type=batch_normalization", 1),
    ("type=batch_normalization | activation=relu", 1),
    ("type=dropout | dropout_rate=0.3", 1),
    ("type=activation | activation=tanh", 1),
    ("type=activation | activation=softmax", 1),
    ("type=activation | activation=swish", 1),
    ("type=permute | direction=1,3,2", 1),
    ("type=addition", 2),
    ("type=addition | activation=relu", 3),
    ("type=multiply", 2),
]


@st.composite
def graphs(draw):
    """Random graphs of layers that all take and give 2:4:4."""
    layers = dict.fromkeys(
        ["x0", "x1"][: draw(st.integers(1, 2))], "type=input | input_shape=2:4:4"
    )
    for n in range(draw(st.integers(1, 10))):
        properties, arity = draw(st.sampled_from(LAYERS))
        sources = [draw(st.sampled_from(list(layers)[-3:])) for _ in range(arity)]
        layers[f"l{n}"] = f"{properties} | input_layers={','.join(sources)}"
    return network(layers, draw(st.sampled_from(["", "loss=mse"])))


targets = st.fixed_dictionaries(
    {"threads": st.integers(1, 4), "max_tile": st.integers(1, 7), "eager": st.booleans()}
)


def unplanned(probe, count):
    """What `Probe.run` gives, with the whole batch at once and fresh memory for every buffer."""
    graph, memory, samples = probe.program.graph, {}, range(count)
    given = {**probe.engine.weights, **probe.point, **probe.labels, **probe.output_gradients}
    by_role = {Role.SAMPLE_COUNT: count, Role.POSITION: np.arange(count)}
    names = {x: key.name for key, x in graph.outputs.items() if key.name in given}

    def value(x):
        return view(memory[x.base], x.spec, 0, samples)

    for node in graph.nodes:
        if isinstance(op := node.op, Input | Weight):
            (x,) = node.outputs
            memory[x] = allocate(count * x.spec.nbytes)
            name = op.name if isinstance(op, Weight) else names.get(x)
            known = given[name] if name else by_role[op.role]
            value(x)[...] = known[:count] if x.spec.per_sample else known
        else:
            evaluate(node, memory, samples)
    outputs = {key.name: value(x) for key, x in graph.outputs.items()}
    gradients = {name[2:]: x for name, x in outputs.items() if name.startswith("d ")}
    gradients |= {name: value(x) for name, x in graph.gradients.items()}
    return [x for name, x in outputs.items() if name.startswith("result")], gradients


@given(graphs(), targets, st.integers(1, 7))
def test_sharing_memory_tiles_and_workers_change_no_result(net, target, count):
    assert_same(Probe(net, 7, **target).run(count), unplanned(Probe(net, 7, plain=True), count))


@given(graphs(), targets)
def test_no_two_live_buffers_overlap(net, target):
    program = Probe(net, 7, **target).program
    plan, groups = program.plan, []
    buffers = {
        *plan.values.values(),
        *plan.scratch.values(),
        *plan.tile_sums.values(),
        *plan.worker_sums.values(),
    }
    for number, (phase, (block, stride)) in enumerate(zip(program.phases, plan.blocks)):
        whole = [
            (b.offset, b.size(7))
            for b in buffers
            if not b.local and b.first.phase <= number <= b.last.phase
        ]
        for op in range(len(phase.nodes)):
            local = [b for b in buffers if b.local and b.first <= (number, op) <= b.last]
            starts = [block + worker * stride for worker in range(phase.workers)]
            groups.append(
                whole + [(at + b.offset, b.size(phase.tile or 7)) for at in starts for b in local]
            )
    for live in groups:
        for (start, size), (following, _) in itertools.pairwise([*sorted(live), (plan.size, 0)]):
            assert start + size <= following


def test_a_chain_of_element_wise_layers_works_in_place():
    chain = {f"l{n}": "type=activation | activation=tanh" for n in range(20)}
    engine = Engine(network({"x": "type=input | input_shape=4096", **chain}))
    assert engine.program(Mode.PREDICT).plan.size == 2 * Spec.of((4096,), np.float32).nbytes
