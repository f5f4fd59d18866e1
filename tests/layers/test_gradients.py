"""Every registered layer against central differences. A layer without a sample fails here."""

import pytest
from layer_samples import SAMPLES, probe

from nntrain.layers import layers

from harness import PRIMITIVES, assert_same

OURS = sorted(kind for kind, cls in layers.items() if cls.__module__.startswith("nntrain."))


@pytest.mark.parametrize("kind", OURS)
def test_gradient_matches_central_difference(kind):
    for sample in SAMPLES[kind]:
        probe(kind, *sample).check_gradients()


@pytest.mark.parametrize("kind", OURS)
def test_tiles_and_workers_change_nothing(kind):
    for sample in SAMPLES[kind]:
        whole = probe(kind, *sample, 7)
        divided = probe(kind, *sample, 7, threads=2, max_tile=2, eager=True)
        for count in (7, 1):
            assert_same(divided.run(count), whole.run(count))


@pytest.mark.parametrize("kind", OURS)
def test_the_primitives_alone_give_the_same_numbers(kind):
    for sample in SAMPLES[kind]:
        primitive = probe(kind, *sample, plain=True)
        used = {type(node.op) for node in primitive.program.graph.nodes if node.computes}
        assert used <= PRIMITIVES
        assert_same(primitive.run(), probe(kind, *sample).run())
