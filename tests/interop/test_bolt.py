"""Bolt files: the real ones against Bolt's own outputs, and small ones against PyTorch."""

import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from lite_support import altered, fine_tune, matches_reference, same_predictions, survives

import nntrain
from nntrain import FormatError, import_model
from nntrain.interop.bolt import container, schema
from nntrain.interop.bolt.container import BoltFile, Input, Operator, Weights

from support import SHARED, needs_shared, thorough

ESR, FACES = (SHARED / f"models/bolt/{name}_f32.bolt" for name in ("esr_1", "simplified"))
RNG = np.random.default_rng(0)
NOTHING = np.zeros(0)


def random(*shape):
    return torch.from_numpy(RNG.normal(0, 0.5, shape).astype(np.float32))


def op(kind, *words, name="it", inputs="x", outputs="y", weight=NOTHING, vector=NOTHING):
    """An operator and its weights. Parameters are plain words, so the schema is tested too."""
    stored = b"".join(struct.pack("<f" if isinstance(w, float) else "<i", w) for w in words)
    stored = stored.ljust(schema.parameter_bytes(schema.NEWEST)[0][kind], b"\0")
    inputs, outputs = tuple(inputs.split()), tuple(outputs.split())
    operator = Operator(name, kind, inputs, outputs, (-1,) * len(inputs + outputs), (), stored)
    return operator, Weights.of(name, np.asarray(weight), np.asarray(vector))


def listed(*values):
    return (*values, *[0] * (8 - len(values)), len(values))


def conv(outputs, kernel, /, *, stride=1, pads=(0,) * 4, groups=1, dilation=1, kind="Conv", **keys):
    variant, first, last, rounding = (keys.pop(k, 0) for k in ("variant", "first", "last", "round"))
    window = 1, *kernel, 1, stride, stride, 0, 0, *pads, groups, 1, dilation, dilation
    rest = keys.pop("true", outputs), variant, first, last, 0, 0, rounding
    return op(kind, outputs, *window, *rest, **keys)


def pool(size, stride, pad, rounding, mode, count_padding=0, **keys):
    window = 1, size, size, 1, stride, stride, 0, 0, pad, pad, pad, pad
    return op("Pooling", *window, rounding, mode, count_padding, **keys)


def cut(groups, before, after, **keys):
    return op("ChannelResize", *[0] * 32, groups, before, after, **keys)


def bolt(shape, *parts):
    operators, records = zip(*parts)
    records = tuple(record for record in records if record.weight or record.vector)
    inputs = (Input("x", container.FLOAT32, 0, (1, *shape)),)
    return BoltFile(schema.NEWEST, "net", container.FLOAT32, inputs, ("y",), operators, records)


def stored(path):
    return container.parse(Path(path).read_bytes())


def flat(*tensors):
    return torch.cat([each.flatten() for each in tensors])


def lstm_case():
    cell = torch.nn.LSTM(4, 3, batch_first=True, bidirectional=True).requires_grad_(False)
    matrices, vectors = [], []
    for w_ih, w_hh, b_ih, b_hh in cell.all_weights:
        matrices.append(torch.cat([w_ih, w_hh], 1).reshape(4, 3, 7)[[0, 2, 1, 3]])
        vectors.append((b_ih + b_hh).reshape(4, 3)[[0, 2, 1, 3]] - torch.eye(4)[:, 2:3])
    weights = {"weight": flat(*matrices), "vector": flat(*vectors)}
    return (5, 4), [op("RNN", 1, 3, 0, 0, 0, 0, 1, 1.0, 6, **weights)], lambda x: cell(x)[0]


def gru_case():
    cell = torch.nn.GRU(4, 3, batch_first=True).requires_grad_(False)
    ((w_ih, w_hh, b_ih, b_hh),) = cell.all_weights
    matrix = torch.cat([w_ih, w_hh], 1).reshape(3, 3, 7)[[1, 0, 2]]
    vector = flat((b_ih + b_hh).reshape(3, 3)[[1, 0]], b_ih[6:], b_hh[6:])
    parts = [op("RNN", 3, 3, 0, 0, 0, 0, 0, 0, 6, weight=matrix, vector=vector)]
    return (5, 4), parts, lambda x: cell(x)[0]


def classic_gru_case():
    matrix, vector = random(3, 3, 7), random(3, 3)

    def run(x):
        h, states = torch.zeros(len(x), 3), []
        for row in x.unbind(1):
            z, r = (
                F.linear(torch.cat([row, h], 1), matrix[n], vector[n]).sigmoid() for n in (0, 1)
            )
            h = z * h + (1 - z) * F.linear(torch.cat([row, r * h], 1), matrix[2], vector[2]).tanh()
            states.append(h)
        return torch.stack(states, 1)

    return (5, 4), [op("RNN", 2, 3, 0, 0, 0, 0, 0, 0, 6, weight=matrix, vector=vector)], run


def cases():
    torch.manual_seed(0)
    image, w, b, dw, pw = (4, 5, 6), random(8, 2, 3, 2), random(8), random(4, 1, 3, 3), random(8, 4)
    c, d, variance, matrix, up = (
        random(4),
        random(4),
        random(4).abs(),
        random(8, 120),
        random(4, 8, 2, 2),
    )
    along, gamma = (-1, 1, 1), random(6)
    one = {
        "grouped": (
            conv(8, (3, 2), stride=2, pads=(1, 0, 2, 1), groups=2, last=2, weight=w, vector=b),
            lambda x: F.relu6(F.conv2d(F.pad(x, (2, 1, 1, 0)), w, b, 2, groups=2)),
        ),
        "same lower": (
            conv(8, (3, 2), groups=2, round=7, weight=w),
            lambda x: F.conv2d(F.pad(x, (1, 0, 1, 1)), w, groups=2),
        ),
        "depthwise": (
            conv(4, (3, 3), groups=4, dilation=2, variant=2, first=3, weight=dw, vector=c),
            lambda x: F.hardswish(F.conv2d(x, dw, c, dilation=2, groups=4)),
        ),
        "separable": (
            conv(8, (3, 3), variant=3, first=1, last=6, weight=flat(dw, pw), vector=flat(c, b)),
            lambda x: F.conv2d(F.conv2d(x, dw, c, groups=4).relu(), pw[..., None, None], b).tanh(),
        ),
        "deconvolution": (
            conv(8, (2, 2), stride=2, kind="Deconvolution", weight=up, vector=b),
            lambda x: F.conv_transpose2d(x, up, b, 2),
        ),
        "dense": (
            op("FC", 8, 1, 8, weight=matrix, vector=b),
            lambda x: x.flatten(1) @ matrix.T + b,
        ),
        "ceil": (pool(2, 2, 0, 0, 0), lambda x: F.max_pool2d(x, 2, ceil_mode=True)),
        "mean": (pool(3, 2, 1, 1, 1), lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)),
        "counted": (pool(3, 2, 1, 1, 1, 1), lambda x: F.avg_pool2d(x, 3, 2, 1)),
        "same": (pool(2, 2, 0, 2, 0), lambda x: F.max_pool2d(x, 2, ceil_mode=True)),
        "global": (pool(0, 0, 0, 0, 1), lambda x: x.mean((2, 3), True)),
        "scale": (op("Scale", 1, weight=c, vector=d), lambda x: x * c.view(along) + d.view(along)),
        "layer norm": (
            op("LayerNorm", -1, 0.5, weight=gamma, vector=gamma * 2),
            lambda x: F.layer_norm(x, [6], gamma, gamma * 2, 1e-6),
        ),
        "prelu": (op("PRelu", weight=c), lambda x: F.prelu(x, c)),
        "sum": (op("Reduction", *listed(2), 0, 0.5, 0), lambda x: x.sum(2) / 2),
        "l2": (op("Reduction", *listed(1, -1), 6, 1.0, 1), lambda x: x.norm(2, (1, 3), True)),
        "softmax": (op("Softmax", 1), lambda x: x.softmax(1)),
        "log softmax": (op("LogSoftmax", -1), lambda x: x.log_softmax(-1)),
        "leaky": (op("Relu", 0.25), lambda x: F.leaky_relu(x, 0.25)),
        "elu": (op("Elu", 0.5), lambda x: F.elu(x, 0.5)),
        "clip": (op("Clip", -0.5, 0.25), lambda x: x.clip(-0.5, 0.25)),
        "power": (op("Power", 2.0, 1.0, 3.0), lambda x: (2 * x + 1) ** 3),
        "product": (op("Eltwise", 3, *[0] * 9, 5, inputs="x x x"), lambda x: (x**3).sigmoid()),
        "reshape": (op("Reshape", *listed(0, 0, -1)), lambda x: x.flatten(2)),
        "mended": (op("Reshape", *listed(7, 120)), lambda x: x.flatten(1)),
        "flatten": (op("Flatten", 1), lambda x: x.flatten(1)),
        "transpose": (op("Transpose", *listed(0, 2, 3, 1)), lambda x: x.permute(0, 2, 3, 1)),
        "fewer": (cut(2, 4, 2), lambda x: x[:, ::2]),
        "more": (cut(0, 0, 0), lambda x: F.pad(x, (0, 0, 0, 0, 0, 4))),
        "pad": (
            op("Pad", *[0] * 4, 1, 2, 3, 0, 0.0, 1),
            lambda x: F.pad(x, (3, 0, 1, 2), "reflect"),
        ),
        "split": (op("Slice", *listed(1), 1, outputs="z y"), lambda x: x[:, 1:]),
        "shuffle": (op("Depth2Space", 2, 0x445243), lambda x: F.pixel_shuffle(x, 2)),
        "matmul": (op("MatMul", 256, inputs="x x"), lambda x: x @ x.mT),
        "resize": (
            op("Resize", 0, 0, 1.0, 1.0, 2.0, 2.0, 0, 4, 0, 1),
            lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        ),
        "strided": (
            op("TfSlice", *listed(0, 1, 0, 0)[:8], *listed(1, -1, 5, 6)[:8], 1, 1, 2, 1),
            lambda x: x[:, 1:-1, ::2],
        ),
    }
    plain = {"Sigmoid": F.sigmoid, "Relu6": F.relu6, "HSwish": F.hardswish, "Gelu": F.gelu}
    plain |= {"HSigmoid": F.hardsigmoid, "TanH": F.tanh, "Mish": F.mish, "Swish": F.silu}
    plain |= {"Softplus": F.softplus, "Abs": abs, "Neg": torch.neg, "Erf": torch.erf}
    one |= {kind: (op(kind), function) for kind, function in plain.items()}
    found = {name: (image, [part], function) for name, (part, function) in one.items()}
    found["batch norm, in place"] = (
        image,
        [
            op("BatchNorm", 1, 0.01, 0.5, 0.9, name="norm", weight=c, vector=variance),
            op("Scale", 1, inputs="y", weight=d, vector=c),
        ],
        lambda x: F.batch_norm(x, c / 2, variance / 2, d, c, eps=0.01),
    )
    found["constant"] = (
        image,
        [
            op("SharedWeight", 6, 0, 3, 1, 1, 4, name="c", inputs="", outputs="c", weight=c),
            op("Eltwise", 4, inputs="c x"),
        ],
        lambda x: c.view(along) - x,
    )
    found["squeeze and excite"] = (
        image,
        [
            pool(0, 0, 0, 0, 0, name="pool", outputs="m"),
            op("Squeeze", *listed(2, 3), name="squeeze", inputs="m", outputs="m"),
            op("Scale", 1, inputs="m x"),
        ],
        lambda x: x * x.amax((2, 3), True),
    )
    index, _ = op("SharedWeight", 3, 43, 1, 1, name="i", inputs="", outputs="i")
    last = Weights("i", container.INT32, struct.pack("<i", -1), b"")
    found["gather"] = image, [(index, last), op("Gather", 1, inputs="x i")], lambda x: x[:, -1]
    return found | {"lstm": lstm_case(), "gru": gru_case(), "classic gru": classic_gru_case()}


CASES = cases()


@pytest.mark.parametrize("name", CASES)
def test_operators_match_pytorch_and_train_back(name):
    shape, parts, function = CASES[name]
    file, x = bolt(shape, *parts), random(3, *shape)
    model = import_model(content := container.serialize(file), loss="mse", batch_size=3)
    ours, theirs = model.predict(x.numpy()), function(x).numpy()
    assert ours.shape == (3, *(1, 1, *theirs.shape[1:])[-3:])
    np.testing.assert_allclose(ours.ravel(), theirs.ravel(), atol=2e-5)
    model.save("same.bolt")
    assert Path("same.bolt").read_bytes() == content
    if any(record.data_type == container.FLOAT32 for record in file.weights):
        fine_tune(model, "tuned.bolt")


def classifier(outputs=6):
    """With a convolution for its head, padded to 8 outputs as the converter does."""
    head = torch.cat([random(outputs, 8), torch.zeros(8 - outputs, 8)])
    return bolt(
        (3, 6, 6),
        conv(8, (3, 3), last=1, name="first", outputs="a", weight=random(8, 27), vector=random(8)),
        pool(0, 0, 0, 0, 1, name="pool", inputs="a", outputs="b"),
        conv(
            8,
            (1, 1),
            true=outputs,
            name="head",
            inputs="b",
            outputs="c",
            weight=head,
            vector=head[:, 0],
        ),
        *[cut(1, 8, outputs, name="cut", inputs="c", outputs="c")] * (outputs < 8),
        op("Reshape", *listed(1, outputs), name="flat", inputs="c", outputs="d"),
        op("Softmax", -1, inputs="d"),
    )


@pytest.mark.parametrize(("old", "new", "total"), [(6, 3, 8), (6, 16, 16), (8, 11, 16), (6, 6, 8)])
def test_a_new_convolutional_head_is_padded_as_the_runtime_needs(old, new, total):
    original = classifier(old)
    options = {"output_layer": "head", "output_size": new, "freeze": "first"}
    fine_tune(import_model(container.serialize(original), loss="cross", **options), "new.bolt")
    saved = stored("new.bolt")
    operators = {each.kind: each.parameters for each in saved.operators}
    assert (operators["Conv"].outputs, operators["Conv"].true_outputs) == (total, new)
    assert operators["Reshape"].shape[:2] == [1, new]
    assert ("ChannelResize" in operators) == (new != total)
    assert saved.outputs == ("y",) and saved.weights[0] == original.weights[0]
    assert not saved.weights[1].arrays(saved.data_type)[0].reshape(total, 8)[new:].any()


def test_a_dense_head_takes_a_new_size_and_a_new_input():
    file = bolt((2, 3, 3), op("FC", 4, 1, 4, name="fc", weight=random(4, 18), vector=random(4)))
    options = {"output_layer": "fc", "output_size": 5, "input_shape": (2, 4, 4)}
    fine_tune(import_model(container.serialize(file), loss="cross", **options), "new.bolt")
    saved = stored("new.bolt")
    assert [each.kind for each in saved.operators] == ["FC"]
    assert saved.operators[0].parameters.slices[:2] == [5, 0]
    assert saved.inputs[0].shape == (1, 2, 4, 4)


@pytest.mark.parametrize(
    ("loss", "last", "reference"),
    [
        ("OpSoftmaxCrossEntropyLoss", "Neg", lambda x, t: F.cross_entropy(-x, t)),
        ("OpCrossEntropyLoss", "Softmax", F.cross_entropy),
        ("OpNLLLoss", "LogSoftmax", F.cross_entropy),
        (
            "OpKLDivLoss",
            "LogSoftmax",
            lambda x, t: F.kl_div(x.log_softmax(1), t, reduction="batchmean"),
        ),
        ("OpBinaryCrossEntropyLoss", "Sigmoid", F.binary_cross_entropy_with_logits),
        ("OpMSELoss", "Neg", lambda x, t: F.mse_loss(-x, t)),
        ("OpL1Loss", "Neg", lambda x, t: F.l1_loss(-x, t)),
    ],
)
def test_each_of_bolts_losses(loss, last, reference):
    parts = (
        op("Scale", 1, name="scale", weight=np.ones(5)),
        op(last, *[1] * ("Soft" in last), inputs="y"),
    )
    content = container.serialize(bolt((5,), *parts))
    x, labels, model = random(3, 5), random(3, 5).softmax(1), import_model(content, loss=loss)
    found = nntrain.Session(model).step(x.numpy(), labels.numpy())
    assert found == pytest.approx(reference(x, labels).item(), rel=1e-5)
    same_predictions(model, import_model(content))
    model.save("same.bolt")
    assert Path("same.bolt").read_bytes() == content


@pytest.mark.parametrize(
    ("model_type", "record_type", "weight", "vector"),
    [
        (6, 4, "<f2", "<f2"),
        (6, 1, "i1", "<f4"),
        (4, 1, "i1", "<f2"),
        (6, 5, "i1", "<f2"),
        (4, 9, "i1", "<f4"),
    ],
)
def test_narrow_weights_are_widened(model_type, record_type, weight, vector):
    matrix, scales = np.array([2, -4, 6, 8], weight), (struct.pack("<f", 2),) * (weight == "i1")
    record = Weights("it", record_type, matrix.tobytes(), np.ones(2, vector).tobytes(), scales)
    file = replace(bolt((2,), (op("FC", 2, 1, 2)[0], record)), data_type=model_type)
    model = import_model(container.serialize(file), loss="mse")
    assert model.predict([1, 1]).ravel().tolist() == ([0, 8] if scales else [-1, 15])
    fine_tune(model, "tuned.bolt")
    assert stored("tuned.bolt").weights[0].data_type == container.FLOAT32


@pytest.mark.parametrize(("version", "size"), [(20211021, 56), (20211021, 60), (20220817, 60)])
def test_older_versions_have_shorter_parameters(version, size):
    operator, record = pool(2, 2, 0, 1, 0)
    file = replace(
        bolt((1, 2, 2), (replace(operator, stored=operator.stored[:size]), record)), version=version
    )
    assert import_model(container.serialize(file)).predict([1, 4, 3, 2]).item() == 4


def test_all_missing_operators_are_named():
    file = bolt((4,), op("TopK", name="best"), op("Relu"), op("Einsum", name="mix"))
    with pytest.raises(FormatError, match=r"Einsum \(node 'mix'\); TopK \(node 'best'\)"):
        import_model(container.serialize(file))


SMALL = [container.serialize(classifier())]
SMALL += [container.serialize(bolt(shape, *parts)) for shape, parts, _ in CASES.values()]


@given(st.data())
def test_a_cut_file_is_refused(data):
    Path("cut.bolt").write_bytes(SMALL[0][: data.draw(st.integers(0, len(SMALL[0]) - 1))])
    with pytest.raises(FormatError, match=r"cut\.bolt"):
        import_model("cut.bolt")


@settings(max_examples=300)
@given(st.sampled_from(SMALL).flatmap(altered))
def test_an_altered_file_imports_or_is_refused(content):
    survives(content, "altered.bolt")


def test_a_count_beyond_the_size_is_refused():
    content = SMALL[0][:140] + struct.pack("<i", 2**31 - 1) + SMALL[0][144:]
    with pytest.raises(FormatError, match="exceeds its size"):
        import_model(content)


@needs_shared
@thorough
def test_super_resolution():
    matches_reference(import_model(ESR), ESR)
    model = import_model(ESR, loss="mse", batch_size=2, input_shape=(3, 16, 24))
    assert model.outputs[0].shape == (2, 3, 32, 48)
    fine_tune(model, "small.bolt")
    assert [op.slots for op in stored("small.bolt").operators] == [
        op.slots for op in stored(ESR).operators
    ]
    reshapes = [op.parameters for op in stored("small.bolt").operators if op.kind == "Reshape"]
    assert [each.shape[: each.count] for each in reshapes[-2:]] == [
        [-1, 24, 2, 2, 16, 24],
        [-1, 24, 32, 48],
    ]
    assert all(
        each.shape[each.count - 2 : each.count] in ([16, 24], [8, 12]) for each in reshapes[:-1]
    )


@needs_shared
def test_face_detector():
    matches_reference(import_model(FACES), FACES)
    model = import_model(FACES, loss="mse", input_shape="3:48:64", freeze=["245", "248"])
    assert [y.shape[1:] for y in model.outputs] == [(1, 179, 2), (1, 179, 4)]
    fine_tune(model, "tuned.bolt")
    saved = stored("tuned.bolt")
    assert {record.name for record in saved.weights if record.data_type == container.INT8} >= {
        "245",
        "248",
    }
    assert sum(record.data_type == container.FLOAT32 for record in saved.weights) > 25
    assert {slot for operator in saved.operators for slot in operator.slots} == {-1}
