"""The functions of maths.h against float64, in units of the last place."""

import numpy as np
import pytest
from backends.targets import CHOSEN

from nntrain.backends import allocate
from nntrain.backends.c import machine
from nntrain.backends.c.backend import NativeBackend
from nntrain.compiler import Graph, Target, compile_graph
from nntrain.graph import BATCH, Input, Key, Role, Spec
from nntrain.runtime import Executable, WeightStore

MACHINES = [CHOSEN.machine] if CHOSEN else [machine.this_machine(), machine.SCALAR]
ULPS = {"exp": 2, "expm1": 3, "tanh": 4, "log": 2, "log1p": 3, "sqrt": 1, "sin": 4, "cos": 4}
EXACT = ["rint", "floor", "ceil", "trunc", "absolute", "sign", "isnan", "isinf", "isfinite"]
TINY = np.finfo(np.float32).tiny

_rng = np.random.default_rng(0)
_SIZES = np.concatenate(
    [2 ** _rng.uniform(-120, 127, 20_000), _rng.uniform(0, 100, 20_000), _rng.random(20_000)]
)
_SPECIAL = [0, 0.5, 1, 1.5, 2.5, 3, 65504, 65520, 2**23 + 1, 88.7, 88.8, np.inf, np.nan]
X = np.concatenate([_SIZES, -_SIZES, _SPECIAL, np.negative(_SPECIAL)], dtype=np.float32)
EXPONENTS = [-3, -0.5, 0.3, 3, 4]


@pytest.fixture(scope="module", params=MACHINES, ids=lambda machine: f"width {machine.width}")
def computed(request):
    x = Input("x", Spec.of((BATCH, X.size), np.float32))()
    results = {name: x.map(getattr(np, name)) for name in (*ULPS, *EXACT)}
    results |= {f"power {exponent}": x**exponent for exponent in EXPONENTS}
    results |= {"half": x.astype(np.float16), "rounded": x.astype(np.float16).astype(np.float32)}
    results |= {"maximum": x.map(np.maximum, -x), "relu": x.map(np.maximum, 0)}
    graph, backend = (
        Graph({Key(Role.OUTPUT, n): y for n, y in results.items()}),
        NativeBackend(request.param),
    )
    program = compile_graph(graph, Target(1), backend)
    executable = Executable(
        program, backend, allocate(program.plan.size), WeightStore({}, [], "f4")
    )
    executable.inputs[x.node.op.key][...] = X
    executable.run(1)
    return {key.name: y[0] for key, y in executable.outputs.items()}


def ulps(actual, exact):
    """Subnormal results are flushed to zero, so those count as equal."""
    rounded = exact.astype(np.float32)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(rounded))
    counted = np.isfinite(rounded) & (abs(rounded) > TINY)
    np.testing.assert_allclose(actual[~counted], rounded[~counted], rtol=0, atol=TINY)
    return (abs(actual - exact)[counted] / np.spacing(abs(rounded[counted]))).max()


@pytest.mark.parametrize("name", ULPS)
def test_functions_are_right_to_a_few_ulps(computed, name):
    valid = ~(np.isfinite(X) & (abs(X) > 1e6)) if name in ("sin", "cos") else slice(None)
    with np.errstate(all="ignore"):
        assert ulps(computed[name][valid], getattr(np, name)(X[valid].astype(float))) <= ULPS[name]


@pytest.mark.parametrize("exponent", EXPONENTS)
def test_a_power_loses_precision_only_with_the_size_of_its_logarithm(computed, exponent):
    moderate = ~np.isfinite(X) | (X == 0) | ((abs(X) > 1e-3) & (abs(X) < 1e3))
    with np.errstate(all="ignore"):
        exact = X[moderate].astype(float) ** np.float32(exponent)
        assert ulps(computed[f"power {exponent}"][moderate], exact) <= 2 + 2 * abs(
            exponent
        ) * np.log(1e3)


def test_the_other_functions_are_exact(computed):
    with np.errstate(all="ignore"):
        expected = {name: getattr(np, name)(X) for name in EXACT}
        expected |= {"half": X.astype(np.float16), "rounded": X.astype(np.float16)}
        expected |= {"maximum": abs(X), "relu": np.maximum(X, 0)}
    for name, values in expected.items():
        np.testing.assert_array_equal(computed[name], values, name)
