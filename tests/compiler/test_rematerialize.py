"""Budgets, recomputation and half precision."""

import numpy as np
import pytest

from nntrain.backends.numpy import NumpyBackend
from nntrain.compiler import BudgetError, Graph, Target, compile_graph, saved_bytes
from nntrain.graph import BATCH, Input, Spec
from nntrain.training.graphs import Mode, build_graph

from harness import Probe, assert_same, network


def residual(blocks=4):
    conv = "type=conv2d | filters=8 | kernel_size=3 | padding=same"
    layers = {"x": "type=input | input_shape=3:12:12", "b0": conv}
    for n in range(1, blocks + 1):
        layers |= {
            f"conv{n}": conv,
            f"norm{n}": "type=batch_normalization | activation=relu",
            f"drop{n}": "type=dropout | dropout_rate=0.2",
            f"b{n}": f"type=addition | input_layers=drop{n},b{n - 1} | activation=tanh",
        }
    return network(layers | {"pool": "type=pooling2d | pooling=global_average"}, "loss=mse")


def test_any_budget_from_the_least_up_is_kept_with_the_same_results():
    free = Probe(residual(), 32, threads=2)
    with pytest.raises(BudgetError) as refusal:
        Probe(residual(), 32, threads=2, budget=0)
    least, most = refusal.value.least, free.program.plan.size
    assert least < 0.6 * most
    for budget in (least, (least + most) // 2):
        tight = Probe(residual(), 32, threads=2, budget=budget)
        assert tight.program.plan.size <= budget
        assert_same(tight.run(), free.run())


def test_cheap_values_of_a_very_large_sample_are_recomputed():
    def saved_for_each_row(rows):
        dense = "type=fully_connected | unit=64 | activation=swish"
        layers = {"x": f"type=input | input_shape=1:{rows}:64", "a": dense, "b": dense}
        net = network(layers, "loss=mse")
        graph = build_graph(net, net.lower(training=True), Mode.TRAIN)
        return saved_bytes(compile_graph(graph, Target(1), NumpyBackend()).graph, 1) / rows

    assert saved_for_each_row(100_000) < 0.8 * saved_for_each_row(100)


def test_a_relu_whose_output_nothing_else_needs_keeps_only_a_mask():
    net = network(
        {
            "x": "type=input | input_shape=1000",
            "scale": "type=fully_connected | unit=1000 | activation=relu",
            "frozen": "type=fully_connected | unit=1 | trainable=false",
        }
    )
    assert saved_bytes(Probe(net, 2).program.graph, 2) == 2 * 1000


@pytest.mark.parametrize(("half", "bits"), [("float16", 11), ("bfloat16", 8)])
def test_half_precision_rounds_only_what_is_kept(half, bits):
    layers = {f"l{n}": "type=fully_connected | unit=64 | activation=tanh" for n in range(2)}
    net = network(
        {"x": "type=input | input_shape=4", **layers, "y": "type=fully_connected | unit=2"}
    )
    full, halved = Probe(net, 8, np.float32), Probe(net, 8, np.float32, saved_dtype=half)
    assert 2 * saved_bytes(halved.program.graph, 8) == saved_bytes(full.program.graph, 8)
    (outputs, gradients), expected = halved.run(), full.run()
    np.testing.assert_array_equal(outputs, expected[0])
    # Each gradient meets at most three rounded values, two of them squared.
    assert_same((outputs, gradients), expected, 5 * 2.0**-bits)
    assert not np.array_equal(gradients["y.weight"], expected[1]["y.weight"])


def test_a_recurrent_layer_reads_its_narrowed_states_in_the_tiles_that_wrote_them():
    net = network(
        {
            "x": "type=input | input_shape=1:40:8",
            "memory": "type=lstm | unit=128 | return_sequences=true",
            "norm": "type=batch_normalization",
        }
    )
    phases = Probe(net, 50, np.float32, threads=2, saved_dtype="bfloat16").program.phases
    tilings = [(p.workers, p.tile) for p in phases for node in p.nodes if hasattr(node.op, "cell")]
    assert tilings == tilings[:1] * 2


def test_a_program_that_computes_nothing_has_a_least_budget_too():
    x = Input("x", Spec.of((BATCH, 16), np.float32))()
    with pytest.raises(BudgetError, match="at least 256 bytes"):
        compile_graph(Graph({x.node.op.key: x}), Target(4, budget=0), NumpyBackend())
