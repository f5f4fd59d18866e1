"""MindSpore Lite files: the real ones against the runtime's outputs, small ones against PyTorch.

The "in runtime" cases also run the saved files in MindSpore Lite. They skip unless
MINDSPORE_LITE_PYTHON names a Python that has it.
"""

import os
import runpy
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from lite_support import altered, fine_tune, matches_reference, same_predictions, samples, survives

import nntrain
from nntrain import FormatError, Session, import_model
from nntrain.interop.ms import container, flatbuffer, schema
from nntrain.interop.ms.container import MsFile, StoredNode, Tensor
from nntrain.interop.ms.schema import CURRENT, OLD, Act

from support import ROOT, SHARED, needs_shared

REAL = SHARED / "models/ms"
RNG = np.random.default_rng(0)
IMAGE = (2, 5, 6, 4)


@pytest.fixture(params=["without runtime", "in runtime"])
def check_in_runtime(request):
    """Run a test twice: for its own checks, and then with its file in the real runtime too."""
    if request.param == "without runtime":
        return lambda path, model: None
    if not (python := os.environ.get("MINDSPORE_LITE_PYTHON")):
        pytest.skip("MINDSPORE_LITE_PYTHON does not name a Python that has mindspore-lite")
    difference = runpy.run_path(ROOT / "tools/check_ms.py")["difference"]

    def check(path, model):
        assert difference(python, path, model) < 1e-4

    return check


def random(*shape):
    return torch.from_numpy(RNG.normal(0, 0.5, shape).astype(np.float32))


class Graph:
    """A file in the making. Tensor 0 is its input, and the last node's output is its own."""

    def __init__(self, shape=IMAGE, schema=CURRENT):
        self.tensors, self.nodes, self.inputs, self.schema = [], [], (), schema
        self.input(shape)

    def add(self, tensor):
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def input(self, shape):
        self.inputs += (self.add(Tensor(f"x{len(self.inputs)}", shape)),)
        return self.inputs[-1]

    def constant(self, values, name=""):
        return self.add(Tensor.constant(name or f"c{len(self.tensors)}", values))

    def __call__(self, kind, *inputs, name="", **fields):
        """An input is a tensor's number, or else the values of a constant."""
        places = tuple(x if isinstance(x, int) else self.constant(x) for x in inputs)
        y = self.add(Tensor(f"t{len(self.tensors)}"))
        self.nodes.append(StoredNode(name or f"n{len(self.nodes)}", kind, places, (y,), fields))
        return y

    def bytes(self):
        parts = self.inputs, self.nodes[-1].outputs, tuple(self.nodes), tuple(self.tensors)
        return container.serialize(MsFile(*parts, schema=self.schema))


def one(kind, *inputs, shape=IMAGE, schema=CURRENT, **fields):
    graph = Graph(shape, schema)
    graph(kind, *inputs, **fields)
    return graph.bytes()


def stored(path):
    return container.parse(Path(path).read_bytes())


def nchw(x):
    return x.permute(0, 3, 1, 2)


def cases():
    """Files, and what they make of a C:H:W input. An image comes out as C:H:W too."""
    w, b, c, d = random(6, 3, 2, 4), random(6), random(4), random(4)
    dw, up, matrix, variance = (
        random(4, 3, 3, 1),
        random(4, 3, 3, 6),
        random(6, 120),
        random(4).abs(),
    )
    unit, along = {"stride": (1, 1), "dilation": (1, 1), "groups": 1}, (-1, 1, 1)
    conv = {**unit, "kernel": (3, 2), "inputs": 4, "outputs": 6}
    wide = {**conv, "kernel": (3, 3), "stride": (2, 2)}
    pool = {"kernel": (2, 2), "stride": (2, 2), "pads": (0,) * 4}
    old = {
        "schema": OLD,
        "stride_h": 1,
        "stride_w": 2,
        "dilation_h": 1,
        "dilation_w": 1,
        "groups": 1,
    }

    def last(function):
        return lambda x: nchw(function(x.permute(0, 2, 3, 1)))

    def rows(x):
        return x.permute(0, 2, 3, 1).flatten(1)

    found = {
        "convolution": (
            one("Conv2DFusion", 0, w, b, **conv | {"stride": (2, 1)}, pads=(1, 0, 0, 1), act=3),
            lambda x: F.relu6(F.conv2d(F.pad(x, (0, 1, 1, 0)), nchw(w), b, (2, 1))),
        ),
        "depthwise, same": (
            one("Conv2DFusion", 0, dw, **wide | {"groups": 4, "outputs": 4}, pad_mode=1),
            lambda x: F.conv2d(F.pad(x, (0, 1, 1, 1)), nchw(dw), stride=2, groups=4),
        ),
        "transposed": (
            one("Conv2dTransposeFusion", 0, up, b, **wide, pads=(1,) * 4, output_pads=(1, 0)),
            lambda x: F.conv_transpose2d(x, nchw(up), b, 2, 1, (1, 0)),
        ),
        "transposed, same": (
            one("Conv2dTransposeFusion", 0, up, **wide, pad_mode=1),
            lambda x: F.conv_transpose2d(x, nchw(up), stride=2)[..., :-1, :-1],
        ),
        "ceil": (
            one("MaxPoolFusion", 0, **pool, ceil=1),
            lambda x: F.max_pool2d(x, 2, ceil_mode=True),
        ),
        "average": (
            one("AvgPoolFusion", 0, **pool | {"pads": (1,) * 4}, act=1),
            lambda x: F.avg_pool2d(x, 2, 2, 1, count_include_pad=False).relu(),
        ),
        "global": (one("AvgPoolFusion", 0, **pool, whole=True), lambda x: x.mean((2, 3), True)),
        "dense": (
            one("FullConnection", 0, matrix, b, has_bias=True),
            lambda x: rows(x) @ matrix.T + b,
        ),
        "matmul": (one("MatMulFusion", 0, w[:, 0, 0].T, b), last(lambda x: x @ w[:, 0, 0].T + b)),
        "two operands": (one("MatMulFusion", 0, 0, transpose_b=True), last(lambda x: x @ x.mT)),
        "bias": (one("BiasAdd", 0, c), last(lambda x: x + c)),
        "constant first": (one("SubFusion", c, 0), last(lambda x: c - x)),
        "quotient": (one("DivFusion", 0, variance + 1), last(lambda x: x / (variance + 1))),
        "sum": (one("AddN", 0, 0, 0), lambda x: 3 * x),
        "scale": (one("ScaleFusion", 0, b, b * 2, axis=2), lambda x: x * b + b * 2),
        "fused norm": (
            one("FusedBatchNorm", 0, c, d, d, variance, epsilon=0.01),
            lambda x: F.batch_norm(x, d, variance, c, d, eps=0.01),
        ),
        "layer norm": (
            one("LayerNormFusion", 0, c, d, axis=3, weight_axis=3, affine=True),
            last(lambda x: F.layer_norm(x, [4], c, d)),
        ),
        "prelu": (one("PReLUFusion", 0, c), lambda x: F.prelu(x, c)),
        "softmax": (one("Softmax", 0, axes=(1,)), lambda x: x.softmax(2)),
        "log softmax": (one("LogSoftmax", 0, axis=-1), lambda x: x.log_softmax(1)),
        "to nchw": (one("Transpose", 0, schema.TO_NCHW), lambda x: x),
        "reshape": (one("Reshape", 0, [2, 0, -1]), lambda x: rows(x).reshape(-1, 5, 24)),
        "flatten": (one("Flatten", 0), rows),
        "concat": (one("Concat", 0, 0, axis=2), lambda x: torch.cat([x, x], 3)),
        "mean": (
            one("ReduceFusion", 0, [1], to_end=True, coefficient=2),
            lambda x: 2 * x.mean((1, 2, 3)),
        ),
        "product": (one("ReduceFusion", 0, [1], mode=3, keep=True), lambda x: x.prod(2, True)),
        "squares": (one("ReduceFusion", 0, [1, 2], mode=5), lambda x: (x * x).sum((2, 3))),
        "pad": (
            one("PadFusion", 0, [[0, 0], [1, 2], [3, 0], [0, 0]], mode=1),
            lambda x: F.pad(x, (3, 0, 1, 2), "reflect"),
        ),
        "slice": (
            one("SliceFusion", 0, [0, 1, 0, 2], [-1, 3, -1, 2], axes=(0, 1, 2, 3)),
            lambda x: x[:, 2:, 1:4],
        ),
        "strided": (
            one("StridedSlice", 0, [0, 1, 0, 0], [2, 2, 6, 4], [1, 1, 2, 1], shrink=2),
            lambda x: x[:, :, 1, ::2].mT,
        ),
        "nearest": (one("Resize", 0, [10, 12], method=1), lambda x: F.interpolate(x, (10, 12))),
        "bilinear": (
            one("Resize", 0, [7, 9], coordinates=1),
            lambda x: F.interpolate(x, (7, 9), mode="bilinear", align_corners=True),
        ),
        "shuffle": (one("DepthToSpace", 0, block=2, mode="CRD"), lambda x: F.pixel_shuffle(x, 2)),
        "tile": (one("TileFusion", 0, [1, 2, 1, 3]), lambda x: x.repeat(1, 3, 2, 1)),
        "leaky": (one("Activation", 0, act=5, alpha=0.25), lambda x: F.leaky_relu(x, 0.25)),
        "elu": (one("Activation", 0, act=4, alpha=0.5), lambda x: F.elu(x, 0.5)),
        "hard tanh": (
            one("Activation", 0, act=16, low=-0.5, high=0.25),
            lambda x: x.clip(-0.5, 0.25),
        ),
        "tanh gelu": (one("Activation", 0, act=19, approximate=True), torch.nn.GELU("tanh")),
        "old convolution": (
            one("Conv2D", 0, w, b, **old, kernel_h=3, kernel_w=2, top=1, pad_mode=4, act=1),
            lambda x: F.conv2d(F.pad(x, (0, 0, 1, 0)), nchw(w), b, (1, 2)).relu(),
        ),
        "old transposed": (
            one("DeDepthwiseConv2D", 0, dw, **old, kernel_h=3, kernel_w=3),
            lambda x: F.conv_transpose2d(x, nchw(dw), stride=(1, 2), groups=4),
        ),
        "old pooling": (
            one("Pooling", 0, **old, kernel_h=3, kernel_w=2, mean=1),
            lambda x: F.avg_pool2d(x, (3, 2), (1, 2)),
        ),
        "old dense": (one("FullConnection", 0, matrix, schema=OLD), lambda x: rows(x) @ matrix.T),
        "old prelu": (one("PReLU", 0, schema=OLD, slope=c.tolist()), lambda x: F.prelu(x, c)),
        "old scale": (one("Scale", 0, c, schema=OLD, axis=3), lambda x: x * c.view(along)),
        "old power": (
            one("Power", 0, schema=OLD, power=2, scale=3, shift=1),
            lambda x: (3 * x + 1) ** 2,
        ),
        "old exp": (one("Exp", 0, schema=OLD, base=2, scale=0.5), lambda x: 2 ** (x / 2)),
        "old mean": (one("Mean", 0, schema=OLD, axes=(1, 2)), lambda x: x.mean((2, 3))),
    }
    acts = {Act.SIGMOID: F.sigmoid, Act.SOFTPLUS: F.softplus, Act.TANH: F.tanh, Act.GELU: F.gelu}
    acts |= {Act.HARD_SWISH: F.hardswish, Act.HARD_SIGMOID: F.hardsigmoid, Act.SWISH: F.silu}
    return found | {act.name: (one("Activation", 0, act=act), f) for act, f in acts.items()}


CASES = cases()


@pytest.mark.parametrize("name", CASES)
def test_operators_match_pytorch_and_train_back(name, check_in_runtime):
    (content, function), x = CASES[name], random(3, 4, 5, 6)
    model = import_model(content, loss="mse")
    ours, theirs = model.predict(x.numpy()), function(x).numpy()
    assert ours.shape == (3, *(1, 1, 1, *theirs.shape[1:])[-3:])
    np.testing.assert_allclose(ours.ravel(), theirs.ravel(), atol=2e-5)
    if model.weights():
        fine_tune(model, "tuned.ms")
    Session(model).export_inference("exported.ms")
    assert stored("exported.ms").schema is CURRENT
    check_in_runtime("exported.ms", model)


def test_shapes_that_are_computed_follow_the_batch():
    g = Graph((-1, 5, 6, 4))
    batch = g("Gather", g("Shape", 0), np.array(0), [0])
    g("Reshape", 0, g("Concat", g("Unsqueeze", batch, axes=(0,)), [30, -1]))
    assert import_model(g.bytes()).predict(np.zeros((3, 4, 5, 6))).shape == (3, 1, 30, 4)


def test_narrow_weights_are_widened_and_saved_as_float32():
    g = Graph((1, 2))
    scales = tuple({"scale": scale, "zero": 1, "used": True} for scale in (0.5, 2))
    matrix = Tensor("w", (2, 2), schema.INT8, data=bytes([3, 5, 2, 0]), quantization=scales)
    bias = Tensor("b", (2,), schema.FLOAT16, data=struct.pack("<2e", 1, 0.25))
    g("MatMulFusion", 0, g.add(matrix), g.add(bias), transpose_b=True)
    model = import_model(g.bytes(), loss="mse")
    assert model.predict([1, 1]).ravel().tolist() == [4, 0.25]
    fine_tune(model, "tuned.ms")
    assert {x.data_type for x in stored("tuned.ms").tensors} == {schema.FLOAT32}


def training_file(matrix):
    """In float16, with a dropout, frozen factors, a weight decay as nodes, and one in SGD."""
    g, half = Graph((4, 3)), [schema.FLOAT16]
    labels, weight = g.input((4,)), g.constant(matrix, "fc.weight")
    x = g("Dropout", g("Cast", 0, half), keep=1)
    y = g("MulFusion", g("MatMulFusion", x, g("Cast", weight, half), transpose_b=True), [0.5, 2.0])
    y = g("Cast", y, [schema.FLOAT32], name="net/_loss_fn/Cast")
    kind = "SparseSoftmaxCrossEntropyWithLogits"
    gradient = g("MatMulFusion", g(kind, y, labels, is_gradient=True), x, name="Gradients/MatMul")
    gradient = g("AddN", g("MulFusion", weight, [0.25]), gradient)
    g("SGD", weight, gradient, [0.1], np.zeros((2, 3)), [0.5], [1.0], nesterov=True, decay=0.125)
    g(kind, y, labels, name="net/_loss_fn/loss")
    return g.bytes()


def test_a_training_file_trains_as_its_optimizer_says(check_in_runtime):
    matrix, x, labels = random(2, 3), random(4, 3), torch.tensor([0, 1, 1, 0])
    session = Session(training_file(matrix), train_mode=True)
    optimizer = torch.optim.SGD([matrix.requires_grad_()], 0.1, 0.5, 0, 0.375, True)
    for _ in range(3):
        optimizer.zero_grad()
        loss = F.cross_entropy(x @ matrix.T * torch.tensor([0.5, 2]), labels)
        loss.backward()
        optimizer.step()
        assert session.step(x.numpy(), labels.numpy()) == pytest.approx(loss.item(), rel=1e-5)
    assert list(session.weights("fc")) == ["fc.weight"]
    session.export_inference("new.ms")
    assert [node.kind for node in stored("new.ms").nodes] == ["MatMulFusion", "MulFusion"]
    same_predictions(session.model, import_model("new.ms"))
    check_in_runtime("new.ms", session.model)


def test_all_missing_operators_are_named():
    g = Graph()
    g("LRN", g("TopKFusion", g("Abs", 0), name="best"), name="norm")
    with pytest.raises(FormatError, match=r"LRN \(node 'norm'\); TopKFusion \(node 'best'\)"):
        import_model(g.bytes())


def ini(shape, *layers):
    model = nntrain.Model()
    for text in (f"input | input_shape={shape}", *layers):
        model.add_layer(nntrain.create_layer(*text.split(" | ", 1)))
    model.compile()
    rng = np.random.default_rng(0)
    model.set_weights(
        {
            name: rng.uniform(-0.4 * ("variance" not in name), 0.5, x.shape)
            for name, x in model.weights().items()
        }
    )
    return model


EXPORTS = {
    "classifier": (
        "3:9:8",
        "conv2d | filters=4 | kernel_size=3 | stride=2 | padding=same",
        "batch_normalization | activation=hard_swish",
        "pooling2d | pooling=average | pool_size=2 | padding=1 | flatten=true",
        "dropout | dropout_rate=0.5",
        "fully_connected | unit=5 | activation=softmax",
    ),
    "groups": ("4:4:5", "conv2d | filters=6 | kernel_size=3 | groups=2 | activation=relu"),
    "multiplier": ("2:4:5", "conv2d | filters=6 | kernel_size=2 | groups=2"),
    "wide padding": ("2:4:5", "conv2d | filters=3 | kernel_size=2 | padding=1,0,2,1"),
    "transposed": (
        "4:3:3",
        "conv2dtranspose | filters=6 | kernel_size=3 | stride=2 | groups=2 | "
        "padding=1 | output_padding=1,0",
    ),
    "maximum": ("2:3:4", "rescale | offset=-9", "pooling2d | pooling=global_max"),
    "difference": (
        "2:3:4",
        "abs | name=a",
        "exp | name=b",
        "subtract | input_layers=a,b | activation=relu",
    ),
    "cube": ("3:3:3", "flatten", "fully_connected | unit=2"),
    "turned": ("2:3:4", "reshape | target_shape=4:3:2", "pooling2d | pooling=max | pool_size=2"),
    "words": (
        "1:1:4",
        "embedding | in_dim=3 | out_dim=4",
        "layer_normalization | axis=3",
        "lstm | unit=3",
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_reloads_to_the_same_outputs(name, check_in_runtime):
    model = ini(*EXPORTS[name])
    Session(model).export_inference("model.ms")
    x = np.concatenate([samples(model.inputs, 0)[0] * factor for factor in (1, 2, 3)])
    x = x.astype(int) if name == "words" else x
    theirs, ours = import_model("model.ms").predict(x), model.predict(x)
    np.testing.assert_allclose(theirs.reshape(ours.shape), ours, atol=1e-5)
    check_in_runtime("model.ms", model)


def test_an_export_holds_the_scaling_and_the_classes(check_in_runtime):
    Path("t.csv").write_text("a,b,kind\n100,1,cat\n300,5,dog\n200,2,cat\n")
    Path("m.ini").write_text(
        "[Model]\nloss = cross\n[Optimizer]\ntype = adam\n"
        "[train_set]\ntype = csv\npath = t.csv\nlabel = kind\nstandardize = true\n"
        "[x]\ntype = input\ninput_shape = 1:1:2\n"
        "[y]\ntype = fully_connected\nunit = 2\nactivation = softmax\n"
    )
    model = nntrain.Model("m.ini")
    model.compile()
    model.run()
    model.save("model.ms")
    assert stored("model.ms").metadata["classes"] == '["cat", "dog"]'
    np.testing.assert_allclose(
        import_model("model.ms").predict([250, 3]), model.predict([250, 3]), atol=1e-6
    )
    check_in_runtime("model.ms", model)
    import_model("model.ms").save("same.ms")
    assert Path("same.ms").read_bytes() == Path("model.ms").read_bytes()
    import_model("model.ms", output_size=3).save("other.ms")
    assert "classes" not in stored("other.ms").metadata


@needs_shared
def test_weights_return_to_a_template_after_an_ini_file():
    path = REAL / "ml_face_isface.ms"
    import_model(path, loss="cross", output_size=4).save("model.ini")
    model = nntrain.Model("model.ini")
    model.compile()
    Session(model, train_mode=True).step(samples(model.inputs), [2])
    model.save("tuned.ms", template=path)
    assert [node.name for node in stored("tuned.ms").nodes] == [
        node.name for node in stored(path).nodes
    ]
    same_predictions(model, import_model("tuned.ms"))


SMALL = [training_file(random(2, 3)), *(content for content, _ in CASES.values())]


@given(st.integers(0, len(SMALL[0]) - 4))  # The last three bytes can be padding.
def test_a_cut_file_is_refused(length):
    Path("cut.ms").write_bytes(SMALL[0][:length])
    with pytest.raises(FormatError, match=r"cut\.ms"):
        import_model("cut.ms")


@settings(max_examples=300)
@given(st.sampled_from(SMALL[:1] * 10 + SMALL).flatmap(altered))
def test_an_altered_file_imports_or_is_refused(content):
    survives(content, "altered.ms")


def test_offsets_that_all_lead_to_one_vector_are_refused():
    fields = flatbuffer.table(items=[flatbuffer.table(data=bytes)])
    content = flatbuffer.write({"items": [{"data": b"x" * 999}, *[{}] * 9]}, fields, None)
    start = content.index(struct.pack("<I", 10)) + 4
    (first,) = struct.unpack_from("<I", content, start)
    content = (
        content[:start] + struct.pack("<10I", *range(first, 0, -4)[:10]) + content[start + 40 :]
    )
    with pytest.raises(FormatError, match="exceed its size"):
        flatbuffer.read(content, fields)


@needs_shared
@pytest.mark.parametrize(
    "name", ["lenet_tod_infer", "ml_face_isface", "lenet_train", "conv_train_model"]
)
def test_real_files(name, check_in_runtime):
    path = REAL / f"{name}.ms"
    model = import_model(path, loss=None if "train" in name else "cross", batch_size=3)
    matches_reference(model, path)
    fine_tune(model, "tuned.ms")
    assert stored("tuned.ms").nodes == stored(path).nodes
    Session(model).export_inference("inference.ms")
    assert not any("_loss_fn" in node.name for node in stored("inference.ms").nodes)
    same_predictions(model, import_model("inference.ms"))
    check_in_runtime("inference.ms", model)


@needs_shared
@pytest.mark.parametrize(
    ("name", "head", "options"),
    [
        ("lenet_tod_infer", "fc3", {"freeze": "conv*"}),
        ("ml_face_isface", "fc6", {}),
        ("lenet_train", "fc3", {}),
        ("conv_train_model", "layer", {"input_shape": (5, 7, 8)}),
    ],
)
def test_real_files_take_a_new_head(name, head, options, check_in_runtime):
    model = import_model(
        REAL / f"{name}.ms", loss="cross", output_layer=head, output_size=3, **options
    )
    assert model.outputs[0].shape[1:] == (1, 1, 90 if "input_shape" in options else 3)
    fine_tune(model, "new.ms")
    kinds = [node.kind for node in stored("new.ms").nodes]
    assert kinds.count("Softmax") == (name == "ml_face_isface") and "Adam" not in kinds
    check_in_runtime("new.ms", model)


@needs_shared
@pytest.mark.parametrize(
    ("name", "stated"),
    [
        (
            "lenet_train",
            "type = adam|learning_rate = 0.001|beta1 = 0.9|beta2 = 0.999|epsilon = 0.01",
        ),
        ("conv_train_model", "type = sgd|learning_rate = 0.1|momentum = 0.9"),
    ],
)
def test_real_training_files_bring_their_loss_and_optimizer(name, stated):
    session, reference = Session(REAL / f"{name}.ms"), np.load(REAL / f"{name}.npz")
    loss = session.step(reference["input0"], reference["labels"])
    assert loss == pytest.approx(reference["loss"].item(), rel=1e-5)
    session.save("model.ini")
    assert set(stated.split("|")) <= set(Path("model.ini").read_text().splitlines())


@needs_shared
def test_the_real_file_of_the_old_schema(check_in_runtime):
    path = REAL / "retinaface0924.ms"
    model = import_model(path)
    matches_reference(model, path)
    Session(model).export_inference("current.ms")
    assert len(stored("current.ms").nodes) == 349
    check_in_runtime("current.ms", model)
    model = import_model(path, loss="mse", input_shape=(3, 64, 96))
    fine_tune(model, "small.ms")
    saved = stored("small.ms")
    assert [saved.tensors[y].shape for y in saved.outputs] == [(1, 252, n) for n in (4, 2, 10)]
    check_in_runtime("small.ms", model)
