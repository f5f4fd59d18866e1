"""TFLite files in and back, against LiteRT."""

import copy
import io
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from hypothesis import given
from hypothesis import strategies as st

import nntrain
from nntrain.interop.tflite.dequantize import Ports, restore
from nntrain.interop.tflite.quantize import quantize
from nntrain.interop.tflite.runtime import Runtime
from nntrain.interop.tflite.schema import Flat, tfl

from support import SHARED, needs_shared

REAL = SHARED / "models/tflite"
RANGES = {
    "pretrainedResnet": (0, 255),
    "pretrainedResnet_quant": (0, 255),
    "vww_96_float": (0, 1),
    "kws_ref_model_float32": (-8, 8),
    "kws_ref_model": (-8, 8),
}
RNG = np.random.default_rng(0)
VALID, RELU6 = tfl.Padding.VALID, tfl.ActivationFunctionType.RELU6


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


def made(shape, *steps):
    """A file whose steps are (operator, inputs, options, count of outputs), the last two optional.

    Among the inputs, a number counts the tensors made so far, and an array is a constant.
    """
    flat = Flat()
    tensors = flat.graph.inputs = [flat.add_tensor("x", (-1, *shape), np.dtype("f"))]
    tensors = list(tensors)
    for kind, inputs, *rest in steps:
        options, count = (*rest, *(None, 1)[len(rest) :])
        numbers = [
            tensors[x] if isinstance(x, int) else flat.add_constant(f"c{len(flat.tensors)}", x)
            for x in inputs
        ]
        outputs = [flat.add_tensor(f"t{len(tensors) + n}", (), np.dtype("f")) for n in range(count)]
        flat.operators.append(flat.operator(kind, numbers, outputs[0], options))
        flat.operators[-1].outputs = flat.graph.outputs = outputs
        tensors += outputs
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES  # A delegate hides the inner shapes.
    interpreter = Interpreter(model_content=flat.pack(), experimental_op_resolver_type=plain)
    interpreter.allocate_tensors()
    interpreter.invoke()
    for tensor, details in zip(flat.tensors, interpreter.get_tensor_details()):
        tensor.shape = details["shape"]
    return flat.pack()


def difference(model, content, x, among=np.max):
    """Between the model's outputs and those of the file in LiteRT."""
    ours = model.predict(x)
    ours = ours if isinstance(ours, tuple) else [ours]
    theirs = Runtime(content, [y.shape[1:] for y in ours])([x])
    return max(among(np.abs(a - b)) for a, b in zip(ours, theirs, strict=True))


def samples(model, count, low=-2, high=2):
    shape = (count, *model.inputs[0].shape[1:])
    return np.random.default_rng(1).uniform(low, high, shape).astype(np.float32)


def ends(content):
    interpreter = Interpreter(model_content=content)
    details = interpreter.get_input_details() + interpreter.get_output_details()
    return [(x["name"], x["dtype"], x["quantization"]) for x in details]


def computes_in(content):
    flat = Flat.parse(content)
    return {flat.dtype(op.outputs[0]).name for op in flat.operators if "CONV" in flat.kind(op)}


POOL = {"strideW": 2, "strideH": 1, "filterWidth": 3, "filterHeight": 2}
GRAPHS = {
    "convolutions": [
        ("CONV_2D", [0, floats(6, 3, 2, 2), floats(6)], tfl.Conv2DOptionsT(0, 2, 1, RELU6)),
        (
            "DEPTHWISE_CONV_2D",
            [1, floats(1, 2, 2, 12), floats(12)],
            tfl.DepthwiseConv2DOptionsT(VALID, 1, 1, 2, dilationHFactor=2),
        ),
    ],
    **{
        f"transposed {padding}": [
            (
                "TRANSPOSE_CONV",
                [ints(1, *size, 2), floats(2, 3, 4, 4), 0, floats(2)],
                tfl.TransposeConvOptionsT(padding, 2, 2),
            )
        ]
        for padding, size in enumerate([(12, 16), (14, 18)])
    },
    "pools": [
        ("MAX_POOL_2D", [0], tfl.Pool2DOptionsT(**POOL)),
        ("AVERAGE_POOL_2D", [1], tfl.Pool2DOptionsT(**POOL)),
    ],
    "implicit flatten": [("FULLY_CONNECTED", [0, floats(3, 192) / 9, floats(3)])],
    "rows": [
        ("FULLY_CONNECTED", [0, floats(3, 4), floats(3)]),
        ("RESHAPE", [1, ints(1, 48, 3)]),
        ("BATCH_MATMUL", [2, 2], tfl.BatchMatMulOptionsT(adjX=True)),
        ("SOFTMAX", [3], tfl.SoftmaxOptionsT(0.01)),
    ],
    "conv1d": [
        ("MEAN", [0, ints(1)], tfl.ReducerOptionsT()),
        ("EXPAND_DIMS", [1, ints(-3)]),
        ("CONV_2D", [2, floats(2, 1, 3, 4), floats(2)], tfl.Conv2DOptionsT(0, 1, 1)),
        ("SQUEEZE", [3], tfl.SqueezeOptionsT([1])),
        ("L2_NORMALIZATION", [4], tfl.L2NormOptionsT()),
    ],
    "arithmetic": [
        ("MUL", [0, floats(4)]),
        ("REDUCE_MAX", [1, ints(1, 2)], tfl.ReducerOptionsT(True)),
        ("SQUARED_DIFFERENCE", [1, 2]),
        ("ADD", [3, np.array(1, "f")]),
        ("RSQRT", [4]),
        ("SUB", [floats(8, 1), 5]),
        ("PRELU", [6, floats(1, 1, 4)]),
        ("MAXIMUM", [7, 0]),
    ],
    **{
        kind: [(kind, [0])]
        for kind in ("LOGISTIC", "HARD_SWISH", "ELU", "RELU_N1_TO_1", "LOG_SOFTMAX", "GELU", "NEG")
    },
    "leaky": [("LEAKY_RELU", [0], tfl.LeakyReluOptionsT(0.3))],
    **{
        f"{kind} {corners} {centres}": [(kind, [0, ints(9, 13)], table(corners, centres))]
        for kind, table in (
            ("RESIZE_BILINEAR", tfl.ResizeBilinearOptionsT),
            ("RESIZE_NEAREST_NEIGHBOR", tfl.ResizeNearestNeighborOptionsT),
        )
        for corners, centres in ((False, False), (True, False), (False, True))
    },
    "blocks": [
        ("DEPTH_TO_SPACE", [0], tfl.DepthToSpaceOptionsT(2)),
        ("SPACE_TO_DEPTH", [1], tfl.SpaceToDepthOptionsT(4)),
    ],
    "cuts": [
        ("SPLIT", [ints(3), 0], tfl.SplitOptionsT(2), 2),
        ("CONCATENATION", [2, 1], tfl.ConcatenationOptionsT(2)),
        ("MIRROR_PAD", [3, ints([0, 0], [1, 2], [0, 1], [0, 0])], tfl.MirrorPadOptionsT(1)),
        ("SLICE", [4, ints(0, 1, 2, 0), ints(-1, 5, -1, 2)]),
        ("TRANSPOSE", [5, ints(0, 3, 1, 2)]),
        (
            "STRIDED_SLICE",
            [6, ints(0, 0, -1, 9), ints(1, 2, 0, 0), ints(1, 1, 1, -2)],
            tfl.StridedSliceOptionsT(endMask=8, shrinkAxisMask=4),
        ),
        ("UNPACK", [7], tfl.UnpackOptionsT(2, 1), 2),
        ("PACK", [9, 8], tfl.PackOptionsT(2, 2)),
        ("TILE", [10, ints(1, 1, 2)]),
        ("GATHER", [11, ints(3, 0, 1)], tfl.GatherOptionsT(2)),
        ("SPLIT_V", [12, ints(-1, 2), ints(1)], tfl.SplitVOptionsT(2), 2),
    ],
}
CLASSIFIER = [
    ("CONV_2D", [0, floats(4, 3, 3, 2), np.zeros(4, "f")], tfl.Conv2DOptionsT(0, 1, 1, RELU6)),
    ("AVERAGE_POOL_2D", [1], tfl.Pool2DOptionsT(VALID, 6, 6, 6, 6)),
    ("RESHAPE", [2, ints(-1, 4)]),
    ("FULLY_CONNECTED", [3, floats(4, 4), np.zeros(4, "f")]),
]


@pytest.mark.parametrize("name", GRAPHS)
def test_operators_match_the_runtime_also_after_a_step(name):
    content = made((6, 8, 4), *GRAPHS[name])
    model = nntrain.import_model(content, loss="mse")
    x = samples(model, 2)
    assert difference(model, content, x) < 2e-5
    if model.weights():
        nntrain.Session(model, train_mode=True).step(x, np.ones_like(model.predict(x)))
    model.save("tuned.tflite")
    tuned = Path("tuned.tflite").read_bytes()
    assert (tuned == content) == (not model.weights())
    assert difference(model, tuned, x) < 2e-5


@needs_shared
@pytest.mark.parametrize("name", RANGES)
def test_real_files_match_take_a_new_head_and_run_afterwards(name):
    content = (REAL / f"{name}.tflite").read_bytes()
    is_float, is_int8 = name in ("pretrainedResnet", "vww_96_float"), "int8" in computes_in(content)
    model = nntrain.import_model(content)
    x = samples(model, 16, *RANGES[name])
    if is_float:
        assert difference(model, content, x) < 1e-4
    else:  # A sum on the edge between two levels may round either way.
        assert difference(model, content, x, np.mean) < 0.03
    model.save("same.tflite")
    assert Path("same.tflite").read_bytes() == content

    model = nntrain.import_model(
        content, loss="cross", batch_size=8, output_layer="dense", output_size=3, freeze="*conv*"
    )
    model.set_dataset((x, np.arange(16) % 3))
    losses = model.run(epochs=3).loss
    assert losses[-1] < losses[0]
    model.save("tuned.tflite")
    tuned = Path("tuned.tflite").read_bytes()
    assert ends(tuned) == ends(content)
    assert computes_in(tuned) == {"int8" if is_int8 else "float32"}
    assert difference(model, tuned, x) < (0.1 if is_int8 else 1e-4)


@needs_shared
def test_an_int8_file_without_calibration_data_keeps_its_ends():
    content = (REAL / "kws_ref_model.tflite").read_bytes()
    model = nntrain.import_model(content, output_size=2)
    with pytest.warns(nntrain.Notice, match="computes in float32"):
        model.save("tuned.tflite")
    tuned = Path("tuned.tflite").read_bytes()
    assert (ends(tuned), computes_in(tuned)) == (ends(content), {"float32"})
    assert difference(model, tuned, samples(model, 2)) < 0.02


def test_one_int8_layer_matches_within_a_step():
    content = made((6, 6, 2), CLASSIFIER[0])
    x = RNG.integers(256, size=(8, 2, 6, 6)).astype("f") / 64  # The input's own levels.
    content = quantize(content, [x])
    assert computes_in(content) == {"int8"}
    assert difference(nntrain.import_model(content), content, x) <= 6 / 255


def test_changes_below_half_a_level_survive_where_training_does_not_round():
    x = np.ones((2, 1, 1, 400), "f")
    content = quantize(made((400,), ("FULLY_CONNECTED", [0, floats(1, 400), floats(1)])), [x])
    model = nntrain.import_model(content, loss="mse", overrides=["model.quantize=false"])
    name, weights = next(iter(model.weights().items()))
    level = np.abs(weights).max() / 127
    model.set_weights({name: weights + level * 0.4 * (np.abs(weights) < 126 * level)})
    model.set_dataset((x, np.ones(2)))
    model.save("tuned.tflite")
    assert difference(model, content, x) > 150 * level
    assert difference(model, Path("tuned.tflite").read_bytes(), x) < 15 * level


def test_int8_logits_keep_their_scale_but_for_a_new_head():
    flat = Flat.parse(made((6, 6, 2), *CLASSIFIER))
    stored = [copy.copy(flat.tensors[n]) for n in flat.graph.inputs + flat.graph.outputs]
    for end, scale in zip(stored, (1 / 64, 1 / 4)):
        end.type = tfl.TensorType.UINT8
        end.quantization = tfl.QuantizationParametersT(scale=[scale], zeroPoint=[128])
    restore(flat, Ports(stored[:1], stored[1:]))
    x = RNG.integers(-128, 128, (8, 2, 6, 6)).astype("f") / 64
    content = quantize(flat.pack(), [x])
    for size in (None, 3):
        model = nntrain.import_model(content, loss="cross", output_size=size)
        model.set_dataset((x, np.arange(8) % 3))
        model.run()
        model.save("tuned.tflite")
        tuned = Path("tuned.tflite").read_bytes()
        assert ends(tuned)[0] == ("x", np.uint8, (1 / 64, 128))
        assert (ends(tuned)[1] == ("t4", np.uint8, (1 / 4, 128))) == (size is None)
        assert (
            difference(model, tuned, x)
            < 0.03 * np.abs(model.predict(x)).max() + ends(tuned)[1][2][0]
        )
    model.set_dataset((x * 255, np.arange(8) % 3))
    with pytest.warns(nntrain.Notice, match="'x' goes from -510 to 506.* hold -2 to 1.98"):
        model.save("tuned.tflite")


def test_half_weights_and_a_computed_shape_are_read():
    flat = Flat.parse(made((6, 6, 2), *CLASSIFIER))
    convolution, pool, reshape, _ = flat.operators
    filters, whole = convolution.inputs[1], np.dtype(np.int32)
    half = flat.add_constant("half", flat.data(filters).astype(np.float16))
    flat.tensors[filters].buffer = 0
    shape, reshape.inputs[1] = flat.add_tensor("s", (4,), whole), flat.add_tensor("t", (2,), whole)
    places = flat.add_constant("places", ints(0, 3))
    flat.operators[:2] = (
        flat.operator("DEQUANTIZE", [half], filters),
        convolution,
        pool,
        flat.operator("SHAPE", pool.outputs, shape, tfl.ShapeOptionsT(tfl.TensorType.INT32)),
        flat.operator("GATHER", [shape, places], reshape.inputs[1], tfl.GatherOptionsT()),
    )
    model = nntrain.import_model(flat.pack(), loss="cross")
    x = samples(model, 8)
    assert difference(model, flat.pack(), x) < 1e-5
    model.set_dataset((x, np.arange(8) % 3))
    model.run()
    model.save("tuned.tflite")
    assert difference(model, Path("tuned.tflite").read_bytes(), x) < 1e-5
    assert nntrain.export_int8(model, "small.tflite").metric == "accuracy"
    assert computes_in(Path("small.tflite").read_bytes()) == {"int8"}


def test_a_new_input_a_scaling_and_attachments_go_back():
    file = io.BytesIO(made((6, 6, 2), *CLASSIFIER))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "a\nb\n")
    model = nntrain.import_model(file.getvalue(), loss="mse", input_shape="2:9:5", output_size=2)
    x = samples(model, 8, 90, 110)
    np.savez("data.npz", x=x, y=50 + floats(8, 2))
    model.set_dataset(nntrain.create_dataset("npz", path="data.npz", standardize=True))
    model.run()
    model.save("tuned.tflite")
    assert difference(model, Path("tuned.tflite").read_bytes(), x) < 1e-4
    assert ends(Path("tuned.tflite").read_bytes()) == ends(file.getvalue())
    assert zipfile.ZipFile("tuned.tflite").read("labels.txt") == b"a\nb\n"


def test_a_file_is_a_backbone():
    Path("base.tflite").write_bytes(made((6, 6, 2), *CLASSIFIER))
    Path("m.ini").write_text("[base]\nbackbone = base.tflite\n[last]\ntype = identity\n")
    model = nntrain.Model("m.ini")
    model.compile()
    assert difference(model, Path("base.tflite").read_bytes(), samples(model, 2)) < 1e-5


def test_missing_operators_are_named_at_once():
    content = made((4,), ("SIGN", [0]), ("RELU", [1]), ("RANK", [2]))
    with pytest.raises(nntrain.FormatError, match=r"RANK \(node 't3'\); SIGN \(node 't1'\)"):
        nntrain.import_model(content)


SOUND = made((6, 6, 2), *CLASSIFIER)


@given(
    st.lists(st.tuples(st.integers(0, len(SOUND) - 1), st.integers(0, 255))), st.integers(0, 900)
)
def test_a_cut_or_altered_file_opens_or_gives_a_format_error(changes, cut):
    content = bytearray(SOUND)
    for place, value in changes:
        content[place] = value
    Path("m.tflite").write_bytes(content if changes else content[:-cut])
    try:
        with warnings.catch_warnings(action="ignore", category=nntrain.Notice):
            model = nntrain.import_model("m.tflite")
    except nntrain.FormatError as error:
        assert str(error).startswith("m.tflite: ")
    else:
        assert model.outputs
