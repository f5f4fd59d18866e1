"""Each ONNX operator gives ONNX Runtime's result, before and after training."""

import numpy as np
import onnx
import pytest
from onnx_graphs import assert_agree, graph, run

import nntrain
from nntrain.api.model import learner_of

IMAGE, SEQUENCE = "4,7,6", "5,6"
FUNCTIONS = """Relu Sigmoid Tanh Softplus HardSwish Mish Gelu Gelu<approximate="tanh"> Selu
    LeakyRelu<alpha=0.2> Elu<alpha=0.5> HardSigmoid Softmax<axis=1> LogSoftmax Abs Cos Sin Erf Exp
    Neg Dropout Flatten"""
CASES = [
    (
        IMAGE,
        "y = Conv<pads=[1,0,2,1], strides=[2,1], dilations=[1,2]>(x, w, b)",
        {"w": (3, 4, 3, 2), "b": (3,)},
    ),
    (IMAGE, 'y = Conv<auto_pad="SAME_LOWER", group=2>(x, w)', {"w": (6, 2, 2, 2)}),
    (IMAGE, 'y = Conv<auto_pad="SAME_UPPER", group=4, strides=[2,2]>(x, w)', {"w": (4, 1, 3, 3)}),
    (
        IMAGE,
        "y = ConvTranspose<strides=[2,2], pads=[1,0,1,1], output_padding=[1,0], group=2>(x, w, b)",
        {"w": (4, 3, 3, 3), "b": (6,)},
    ),
    (
        SEQUENCE,
        "c = Conv<pads=[2,0]>(x, w) y = MaxPool<kernel_shape=[2], strides=[2]>(c)",
        {"w": (3, 5, 3)},
    ),
    (IMAGE, "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)", {}),
    (IMAGE, "y = AveragePool<kernel_shape=[3,2], pads=[1,1,1,0], count_include_pad=1>(x)", {}),
    (IMAGE, "a = GlobalMaxPool(x) b = GlobalAveragePool(x) y = Sum(a, b, x)", {}),
    (
        IMAGE,
        'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)',
        {"s": [1.0, 1, 2, 3]},
    ),
    (IMAGE, "y = Resize(x, , s)", {"s": [1.0, 1, 2, 2]}),
    (IMAGE, 'y = Resize<mode="linear", axes=[2,3]>(x, , , s)', {"s": [9, 4]}),
    (
        IMAGE,
        'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , s)',
        {"s": [1.0, 1, 2, 2]},
    ),
    (IMAGE, "y = InstanceNormalization(x, g, b)", {"g": (4,), "b": (4,)}),
    (SEQUENCE, "y = InstanceNormalization(x, g, b)", {"g": (5,), "b": (5,)}),
    (
        SEQUENCE,
        "y = BatchNormalization(x, g, b, m, var)",
        dict.fromkeys(("g", "b", "m", "var"), (5,)),
    ),
    (IMAGE, "y = LayerNormalization<axis=2>(x, g)", {"g": (7, 6)}),
    (
        IMAGE,
        "t = Transpose<perm=[0,2,3,1]>(x) n = LayerNormalization(t, g, b) y = MatMul(n, w)",
        {"g": (4,), "b": (4,), "w": (4, 2)},
    ),
    ("6", "y = Gemm<alpha=0.5, beta=2.0>(x, w, b)", {"w": (6, 3), "b": (3,)}),
    (
        "6",
        "h = Gemm(x, w, x) y = Gemm<transB=1>(h, v, one)",
        {"w": (6, 6), "v": (1, 6), "one": (1,)},
    ),
    ("6", "t = Transpose(w) h = MatMul(x, t) y = Add(b, h)", {"w": (1, 6), "b": (1,)}),
    (SEQUENCE, "y = MatMul(w, x)", {"w": (3, 5)}),
    (SEQUENCE, "t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t)", {}),
    (IMAGE, "y = PRelu(x, a)", {"a": (4, 1, 1)}),
    (IMAGE, "y = PRelu(x, a)", {"a": (1,)}),
    *((SEQUENCE, f"y = {name}(x)", {}) for name in FUNCTIONS.split()),
    (
        SEQUENCE,
        "e = Exp(x) a = Sqrt(e) b = Log(e) c = Reciprocal(e) d = Pow(x, n) y = Max(a, b, c, d)",
        {"n": 2.0},
    ),
    (
        SEQUENCE,
        "a = Clip(x, low, high) b = Clip(x, , high) y = Min(a, b)",
        {"low": -0.5, "high": 0.0},
    ),
    (
        SEQUENCE,
        "e = Exp(x) a = Sub(n, x) b = Div(n, e) c = Div(w, e) d = Sub(a, b) y = Mul(c, d)",
        {"n": 3.0, "w": (5, 1)},
    ),
    (SEQUENCE, "h = MatMul(x, w) y = Mul(h, g)", {"w": (6, 6), "g": (1, 1, 6)}),
    (
        SEQUENCE,
        "a = Greater(x, n) b = Less(x, w) c = Not(b) d = Or(a, c) y = Where(d, x, n)",
        {"n": 0.3, "w": (6,)},
    ),
    (
        IMAGE,
        "a = ReduceMax<keepdims=0>(x, one) b = ReduceL2(a, "
        "one) c = ReduceMin(a, one) y = Add(b, c)",
        {"one": [1]},
    ),
    (IMAGE, "y = ReduceSum<keepdims=0>(x, axes)", {"axes": [1, -1]}),
    (SEQUENCE, "y = CumSum(x, axis)", {"axis": 2}),
    (
        IMAGE,
        "y = Slice(x, starts, ends, axes, steps)",
        {"starts": [1, -1], "ends": [99, -99], "axes": [1, 3], "steps": [2, -1]},
    ),
    (IMAGE, "a, b = Split<axis=1>(x, sizes) y = Concat<axis=1>(b, a, b)", {"sizes": [1, 3]}),
    (
        IMAGE,
        "a = Gather<axis=2>(x, some) y = Gather<axis=1>(a, one)",
        {"some": [4, -1, 0], "one": -1},
    ),
    (IMAGE, "y = Pad(x, pads, n)", {"pads": [0, 1, 0, -1, 0, 0, 2, 1], "n": 1.5}),
    (IMAGE, 'y = Pad<mode="reflect">(x, pads)', {"pads": [0, 0, 1, 2, 0, 0, 2, 1]}),
    ("8,3,2", "y = DepthToSpace<blocksize=2>(x)", {}),
    ("8,3,2", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', {}),
    ("2,4,6", "y = SpaceToDepth<blocksize=2>(x)", {}),
    (SEQUENCE, "y = Tile(x, counts)", {"counts": [1, 2, 3]}),
    (SEQUENCE, "y = MatMul(x, v)", {"v": (6,)}),
    (SEQUENCE, "y = MatMul(v, x)", {"v": (5,)}),
    (IMAGE, "y = MatMul(x, w)", {"w": (4, 6, 2)}),
    (IMAGE, "y = MatMul(w, x)", {"w": (4, 2, 7)}),
    (SEQUENCE, 'y = Einsum<equation="bti,ihk->bhtk">(x, w)', {"w": (6, 2, 3)}),
    (SEQUENCE, 'y = Einsum<equation="hkd,bhk->bd">(w, x)', {"w": (5, 6, 2)}),
    (SEQUENCE, 'y = Einsum<equation="hkd,bhk->bdh">(w, x)', {"w": (5, 6, 2)}),
    (SEQUENCE, 'y = Einsum<equation="...qi,ij,...kj">(x, w, x)', {"w": (6, 6)}),
    (IMAGE, 'y = Einsum<equation="bchw->bwc">(x)', {}),
    (SEQUENCE, "y = CumSum<exclusive=1, reverse=1>(x, axis)", {"axis": 1}),
    (SEQUENCE, "y = LayerNormalization<axis=1>(x, g)", {"g": (5, 6)}),
    ("1,6", "y = Expand(x, shape)", {"shape": [1, 4, 1]}),
    ("2,3,4,5", "t = Transpose<perm=[0,3,1,4,2]>(x) y = Reshape(t, shape)", {"shape": [0, 8, -1]}),
    (
        SEQUENCE,
        "r = Reshape(x, rows) h = Gemm(r, w) y = Reshape(h, back)",
        {"rows": [-1, 6], "w": (6, 2), "back": [-1, 5, 2]},
    ),
]


@pytest.mark.parametrize(("shape", "nodes", "arrays"), CASES, ids=[case[1][:48] for case in CASES])
def test_operator(shape, nodes, arrays, rng):
    path = graph(f"(float[N,{shape}] x) => (y) {{ {nodes} }}", **arrays)
    x = rng.standard_normal((3, *map(int, shape.split(",")))).astype(np.float32)
    model = nntrain.import_model(path, loss="mse", batch_size=3)
    before = assert_agree(model, path, x)
    if any(info.trained for info in learner_of(model).network.trace.weights.values()):
        nntrain.Session(model, train_mode=True).step(x, np.zeros(model.outputs[0].shape))
        model.save("tuned.onnx")
        assert not np.array_equal(assert_agree(model, "tuned.onnx", x), before)


def test_old_operator_sets_have_attributes_and_a_flattening_softmax(rng):
    nodes = """s = Slice<starts=[1], ends=[4], axes=[1]>(x) p = Pad<pads=[0,0,1,0,0,0]>(s)
        c = Clip<min=-1.0, max=1.0>(p) u = Unsqueeze<axes=[1]>(c) y = Softmax<axis=2>(u)"""
    path = graph(f"(float[N,5,6] x) => (y) {{ {nodes} }}", opset=9)
    assert_agree(nntrain.Model(path), path, rng.standard_normal((2, 5, 6), np.float32))


def test_functions_that_are_spelled_out_become_one_layer(rng):
    nodes = """m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) p = Pow(c, two)
        v = ReduceMean<axes=[-1]>(p)
        e = Add(v, eps) d = Sqrt(e) n = Div(c, d) s = Mul(n, g) norm = Add(s, b)
        q = Div(norm, root) f = Erf(q) a = Add(f, one) h = Mul(norm, a) y = Mul(h, half)"""
    numbers = {"two": 2.0, "eps": 1e-12, "root": 2**0.5, "one": 1.0, "half": 0.5}
    path = graph(f"(float[N,5,6] x) => (y) {{ {nodes} }}", opset=11, g=(6,), b=(6,), **numbers)
    model, x = nntrain.import_model(path, loss="mse"), rng.standard_normal((2, 5, 6), np.float32)
    assert sorted(model.weights()) == ["norm.beta", "norm.gamma"]
    assert len(learner_of(model).network.layers) == 3
    assert_agree(model, path, x)
    nntrain.Session(model, train_mode=True).step(x, x)
    model.save("tuned.onnx")
    assert_agree(model, "tuned.onnx", x)


@pytest.mark.parametrize(
    ("nodes", "indices"),
    [
        ("y = GatherND(x, at)", [[[0, 2], [0, 0]], [[1, 2], [1, 0]]]),
        ("y = GatherElements<axis=1>(x, at)", [[2, 1], [2, 1]]),
        ("f = Flatten<axis=2>(x) y = Gather(f, at)", [[0, 2], [3, 5]]),
    ],
)
def test_indices_may_count_the_samples(nodes, indices, rng):
    path = graph(f"(float[2,3] x) => (y) {{ {nodes} }}", at=indices)
    assert_agree(nntrain.Model(path), path, rng.random((2, 3), np.float32))


def test_a_cast_to_whole_numbers_drops_fractions():
    text = "(float[N,2] x) => (y) {{ i = Cast<to=7>(x) y = {} }}"
    path = graph(text.format("Gather(w, i)"), w=(4, 3))
    assert_agree(nntrain.Model(path), path, np.float32([[0.9, 3.2]]))
    path = graph(text.format("Add(i, i)"))
    assert_agree(nntrain.Model(path), path, np.float32([[-1.9, 3.7]]))


@pytest.mark.parametrize(
    ("nodes", "arrays", "x", "expected"),
    [
        ("r = Sqrt(x) n = IsNaN(r) y = Where(n, c, r)", {"c": 0.0}, [4, -1], [2, 0]),
        ("y = Pow(x, c)", {"c": [2.0, 3.0]}, [3, -2], [9, -8]),
        ("r = Div(x, c) y = IsInf<detect_negative=0>(r)", {"c": 0.0}, [1, -1, 0], [1, 0, 0]),
        ("n = Less(x, z) y = Where(n, c, x)", {"z": 0.0, "c": -np.inf}, [1, -1], [1, -np.inf]),
        ("n = Less(x, z) y = Where(n, c, x)", {"z": 0.0, "c": np.nan}, [1, -1], [1, np.nan]),
        ("y = Mul(x, c)", {"c": np.inf}, [1, -1], [np.inf, -np.inf]),
        ("y = Pad(x, at, c)", {"at": [0, 1, 0, 0], "c": -np.inf}, [1, 2], [-np.inf, 1, 2]),
        ("y = Clip(x, low, high)", {"low": 2.0, "high": 1.0}, [0, 3], [1, 1]),
        ("i = Cast<to=7>(x) y = Div(i, c)", {"c": 41}, [41, -81], [1, -1]),
        ("i = Cast<to=2>(x) y = Add(i, i)", {}, [200, 3], [144, 6]),
        ("h = Cast<to=10>(x) y = Cast<to=1>(h)", {}, [2049, 1], [2048, 1]),
        ("y = Round(x)", {}, [0.5, 1.5, -2.5], [0, 2, -2]),
    ],
)
def test_edge_cases_follow_the_specification(nodes, arrays, x, expected):
    path = graph(f"(float[N,{len(x)}] x) => (y) {{ {nodes} }}", **arrays)
    np.testing.assert_array_equal(nntrain.Model(path).predict([x]).ravel(), expected)


def test_a_mode_that_no_converter_reads_is_refused():
    with pytest.raises(nntrain.FormatError, match="Relu 'y' needs the attribute ceiling"):
        nntrain.Model(graph("(float[N,4] x) => (y) { y = Relu<ceiling=6>(x) }"))


def test_a_file_without_a_batch_takes_its_input_as_one_sample(rng):
    nodes = "h = MatMul(w, x) s = Softmax<axis=0>(h) y = Mul(s, g)"
    path = graph(f"(float[4] x) => (float[3] y) {{ {nodes} }}", w=(3, 4), g=(3,))
    model, x = nntrain.import_model(path, loss="mse", batch_size=2), rng.random((2, 4), np.float32)
    nntrain.Session(model, train_mode=True).step(x, np.zeros((2, 3)))
    model.save("tuned.onnx")
    expected = [run("tuned.onnx", sample) for sample in x]
    np.testing.assert_allclose(model.predict(x).squeeze(), expected, atol=1e-6)
    assert not np.allclose(expected[0], run(path, x[0]), atol=1e-6)


def test_an_imported_model_gets_no_advice_on_its_layers(recwarn):
    path = graph("(float[N,3,4,5] x) => (y) { y = MatMul(x, w) }", w=(5, 2))
    nntrain.import_model(path, loss="mse")
    assert not recwarn.list


def test_a_dropout_in_training_mode_drops_nothing():
    text = """(float[N,2] x) => (y) {
        rate = Constant<value = float {0.5}>() on = Constant<value = bool {1}>()
        kept = Dropout(x, rate, on) y = Neg(kept)
    }"""
    with pytest.warns(nntrain.Notice, match="training_mode"):
        model = nntrain.Model(graph(text))
    assert model.predict([1, 2]).ravel().tolist() == [-1, -2]


def test_a_lookup_among_equal_numbers_is_a_constant():
    text = """(int64[1,2] x) => (y) {
        kinds = GatherElements<axis=1>(zeros, x) a = Gather(w, kinds) b = Gather(w, x) y = Add(a, b)
    }"""
    path = graph(text, zeros=[[0, 0, 0, 0]], w=(4, 3))
    assert_agree(nntrain.Model(path), path, np.array([[3, 1]]))


def test_all_missing_operators_are_named_with_their_nodes():
    nodes = "a = Hardmax(x) b = Hardmax(a) c = LRN<size=3>(b) idle = Det(x) y = com.other.Relu(c)"
    with pytest.raises(nntrain.FormatError) as caught:
        nntrain.Model(graph(f"(float[N,4,3,3] x) => (y) {{ {nodes} }}"))
    assert "Hardmax (nodes 'a', 'b'); LRN (node 'c'); com.other.Relu (node 'y')." in str(
        caught.value
    )


@pytest.mark.parametrize(
    "nodes", ["y = Softmax<axis=0>(x)", "y = ReduceMean(x)", "y = Concat<axis=0>(x, x)"]
)
def test_what_mixes_samples_is_refused(nodes):
    with pytest.raises(nntrain.FormatError, match=r"'y' needs an operation across the samples"):
        nntrain.Model(graph(f"(float[N,4] x) => (y) {{ {nodes} }}"))


def test_pooling_keeps_its_ceil_mode_in_every_form():
    nodes = "y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)"
    model = nntrain.Model(graph(f"(float[1,1,3,3] x) => (float[1,1,2,2] y) {{ {nodes} }}"))
    model.save("copy.ini")
    model.save("copy.onnx")
    onnx.checker.check_model("copy.onnx", full_check=True)
    edited = nntrain.Model("copy.ini")
    edited.compile()
    x = np.arange(1, 10, dtype=np.float32).reshape(1, 1, 3, 3)
    for y in (model.predict(x), edited.predict(x), run("copy.onnx", x)):
        assert y.tolist() == [[[[3, 4.5], [7.5, 9]]]]


def test_statistics_get_no_gradient_although_they_are_initializers(rng):
    nodes = "a = Gemm(x, w) bn = BatchNormalization(a, g, b, m, var) y = Gemm(bn, v)"
    vectors = dict.fromkeys(("g", "b", "m", "var"), (5,))
    path = graph(f"(float[N,3] x) => (y) {{ {nodes} }}", w=(3, 5), v=(5, 2), **vectors)
    model = nntrain.import_model(path, loss="mse", batch_size=4)
    session = nntrain.Session(model, train_mode=True, accumulate_gradients=True)
    session.step(rng.standard_normal((4, 3)), rng.standard_normal((4, 2)))
    assert sorted(session.gradients()) == ["a.weight", "bn.beta", "bn.gamma", "y.weight"]


def test_a_reversed_gru_that_resets_before_its_product(rng):
    path = graph(
        """(float[N,5,3] x) => (float[N,4] y) {
            steps = Transpose<perm=[1,0,2]>(x)
            all, last = GRU<hidden_size=4, direction="reverse">(steps, w, r, b)
            y = Squeeze(last, first)
        }""",
        w=(1, 12, 3),
        r=(1, 12, 4),
        b=(1, 24),
        first=[0],
    )
    assert_agree(nntrain.import_model(path), path, rng.standard_normal((2, 5, 3), np.float32))
