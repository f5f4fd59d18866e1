"""Running row by row gives what running whole does."""

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from nntrain import ConfigError
from nntrain.backends.c.selection import supports
from nntrain.compiler import decompose, rows
from nntrain.training import Engine
from nntrain.training.engine import Mode

from harness import network

small = st.integers(1, 3)
windows = st.tuples(small, small, small, st.integers(0, 2), st.integers(0, 2))
convolutions = st.tuples(windows, st.integers(1, 2)).map(
    lambda x: (
        "type=conv2d | filters=4 | kernel_size={},{} | stride={},1 | padding={},{},1,1".format(
            *x[0]
        )
        + f" | dilation={x[1]},1 | activation=relu"
    )
)
pools = st.tuples(small, small).map(
    "type=pooling2d | pooling=max | pool_size={0[0]} | stride={0[1]},1 | padding=same".format
)


@settings(max_examples=12)
@given(
    st.lists(convolutions | pools, min_size=2, max_size=4),
    st.integers(8, 20) | st.integers(49, 60),
    st.sampled_from(["type=identity", "type=pooling2d | pooling=global_average"]),
)
def test_every_stretch(layers, height, last):
    first = f"type=input | input_shape=2:{height}:5"
    try:
        engine = Engine(network({f"l{n}": x for n, x in enumerate([first, *layers, last])}))
    except ConfigError:
        assume(False)
    x = [np.random.default_rng(0).standard_normal((2, 2, height, 5), np.float32)]
    graph, (expected,) = decompose(engine.graph(Mode.PREDICT), supports), engine.predict(x)
    assume(stretches := list(rows.stretches(graph)))
    for stretch in stretches:
        runner = engine.load(engine.compile(rows.by_rows(graph, stretch), 2))
        for batch in runner.fill(x):
            runner.run(batch)
        np.testing.assert_allclose(runner.outputs[0], expected, atol=1e-5)
