"""Forward values against PyTorch, with windows and sizes drawn at random and gradients checked."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from layer_samples import probe

from nntrain.config import to_text

from harness import assert_same

torch = pytest.importorskip("torch")
F = torch.nn.functional
drawn = settings(max_examples=25)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def check(kind, shapes, reference, training=True, **properties):
    """`reference` takes the inputs, and the trained weights by name."""
    text = " | ".join(f"{key}={to_text(value)}" for key, value in properties.items())
    shapes = [":".join(map(str, shape)) for shape in shapes]
    ours = probe(kind, text, shapes, training=training)
    point = {name: torch.tensor(x) for name, x in ours.point.items()}
    inputs = [x for name, x in point.items() if name.startswith("input ")]
    weights = {name[3:]: x for name, x in point.items() if name.startswith("it.")}
    wanted = reference(*inputs, **weights)
    for y, x in zip(ours.run()[0], wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        np.testing.assert_allclose(y, x.detach().numpy(), rtol=1e-9, atol=1e-10, strict=True)
    ours.check_gradients()
    return ours, text, shapes


IMAGE = (2, 3, 4)
ACTIVATIONS = {
    **{name: getattr(F, name) for name in ("relu", "relu6", "leaky_relu", "elu", "selu", "gelu")},
    **{name: getattr(F, name) for name in ("sigmoid", "tanh", "softplus", "mish")},
    "hard_sigmoid": F.hardsigmoid,
    "hard_swish": F.hardswish,
    "swish": F.silu,
    "tanh_gelu": lambda x: F.gelu(x, approximate="tanh"),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(name):
    check(
        "rescale",
        [IMAGE],
        lambda x: ACTIVATIONS[name](x * 4 + 1),
        scale=4,
        offset=1,
        activation=name,
    )


# fmt: off
PLAIN = [
    *((kind, [IMAGE], getattr(torch, kind), {})
      for kind in ("negative", "abs", "sqrt", "exp", "log", "sin", "cos", "tan", "erf")),
    *((kind, [(2, 1, 4), (3, 1)], lambda a, b, k=kind: getattr(torch, k)(a, b[:, None]), {})
      for kind in ("add", "subtract", "multiply", "divide", "maximum", "minimum")),
    *((f"reduce_{kind}", [IMAGE], lambda x, f=f: f(x, (1, 3)), {"axis": "1,-1", "keep_dims": False})
      for kind, f in [("sum", torch.sum), ("mean", torch.mean), ("max", torch.amax),
                      ("min", torch.amin)]),
    ("pow", [IMAGE], lambda x: x**-1.5, {"exponent": -1.5}),
    ("clip", [IMAGE], lambda x: x.clamp(-0.5, 0.2), {"min": -0.5, "max": 0.2}),
    ("compare", [IMAGE, IMAGE], lambda a, b: (a >= b).double(), {"relation": "greater_equal"}),
    ("matmul", [(2, 3, 4), (4, 5)], lambda a, b: a @ b[:, None], {}),
    ("matmul", [(4,), (2, 4, 5)], lambda a, b: torch.einsum("bk,bckn->bcn", a, b), {}),
    ("matmul", [(3, 4), (4,)], lambda a, b: torch.einsum("bmk,bk->bm", a, b), {}),
    ("activation", [IMAGE], lambda x: x.softmax(1), {"activation": "softmax", "axis": 1}),
    ("activation", [IMAGE], lambda x: F.elu(x, 0.3), {"activation": "elu", "alpha": 0.3}),
    ("activation", [IMAGE], lambda x: F.leaky_relu(x, 2), {"activation": "leaky_relu", "alpha": 2}),
    ("prelu", [IMAGE], lambda x, alpha: F.prelu(x, alpha), {"axis": 1}),
    ("fully_connected", [IMAGE], lambda x, weight, bias: F.linear(x, weight.T, bias), {"unit": 5}),
    ("embedding", [(2, 5)], lambda x, embedding: F.embedding(x.long(), embedding),
     {"in_dim": 3, "out_dim": 4}),
    ("affine", [IMAGE], lambda x, gamma, beta: x * gamma[:, None] + beta[:, None], {"axis": 2}),
    ("permute", [(2, 3, 4, 5)], lambda x: x.permute(0, 3, 1, 4, 2), {"direction": "3,1,4,2"}),
    ("channel_shuffle", [(6, 2, 3)], lambda x: F.channel_shuffle(x, 2), {"split_number": 2}),
    ("split", [IMAGE], lambda x: x.split([1, 3], 3), {"axis": 3, "sizes": "1,3"}),
    ("slice", [(7, 2)], lambda x: x[:, 1:6:2],
     {"axis": 1, "start_index": 2, "end_index": 7, "step": 2}),
    ("pad", [IMAGE], lambda x: F.pad(x, (2, 3, 0, 1), value=7), {"padding": "0,1,2,3", "value": 7}),
    *(("pad", [IMAGE], lambda x, m=theirs: F.pad(x, (2, 3, 0, 1), m),
       {"padding": "0,1,2,3", "mode": m})
      for m, theirs in (("reflect", "reflect"), ("edge", "replicate"))),
    ("gather", [IMAGE, (2, 5, 4)], lambda x, at: x.gather(2, at.long()), {"axis": 2}),
    ("preprocess_l2norm", [(1, 1, 5)], lambda x: F.normalize(x, dim=3), {"epsilon": 1e-12}),
]
# fmt: on


@pytest.mark.parametrize(("kind", "shapes", "reference", "properties"), PLAIN)
def test_layers_without_a_window(kind, shapes, reference, properties):
    check(kind, shapes, reference, **properties)


@drawn
@given(st.lists(st.integers(-5, 4), min_size=1, max_size=30))
def test_gather_with_fixed_indices(indices):
    check("gather", [(2, 5, 3)], lambda x: x[:, :, indices], axis=2, indices=indices)


def fits(image, kernel, dilation, before, after):
    sizes = zip(image, kernel, dilation, before, after)
    return all(n + b + a > (k - 1) * d for n, k, d, b, a in sizes)


def sides(before, after):
    return before[0], after[0], before[1], after[1]


def padded(x, before, after):
    return F.pad(x, (before[1], after[1], before[0], after[0]))


WINDOW = {
    "image": pairs(1, 9),
    "kernel": pairs(1, 4),
    "stride": pairs(1, 3),
    "dilation": pairs(1, 2),
    "before": pairs(0, 2),
    "after": pairs(0, 2),
    "groups": st.integers(1, 3),
    "widths": pairs(1, 3),
}


@drawn
@given(**WINDOW)
def test_conv2d(image, kernel, stride, dilation, before, after, groups, widths):
    assume(fits(image, kernel, dilation, before, after))

    def reference(x, filter, bias):
        return F.conv2d(padded(x, before, after), filter, bias, stride, 0, dilation, groups)

    keys = {"kernel_size": kernel, "stride": stride, "dilation": dilation}
    keys |= {"padding": sides(before, after), "filters": widths[1] * groups}
    check("conv2d", [(widths[0] * groups, *image)], reference, groups=groups, **keys)
    check("depthwiseconv2d", [(groups, *image)], reference, **keys)


@drawn
@given(**WINDOW, extra=pairs(0, 2))
def test_conv2dtranspose(image, kernel, stride, dilation, before, after, groups, widths, extra):
    extra = tuple(min(more, max(s, d) - 1) for more, s, d in zip(extra, stride, dilation))
    sizes = zip(image, stride, kernel, dilation, before, after)
    assume(all((n - 1) * s + (k - 1) * d >= b + a for n, s, k, d, b, a in sizes))

    def reference(x, filter, bias):
        theirs = filter.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).contiguous()
        y = F.conv_transpose2d(x, theirs, bias, stride, 0, extra, groups, dilation)
        return padded(y, np.negative(before).tolist(), np.negative(after).tolist())

    keys = {"kernel_size": kernel, "stride": stride, "dilation": dilation, "groups": groups}
    keys |= {"padding": sides(before, after), "filters": widths[1] * groups}
    check(
        "conv2dtranspose", [(widths[0] * groups, *image)], reference, output_padding=extra, **keys
    )


@drawn
@given(st.integers(1, 9), st.integers(1, 4), st.integers(1, 3), st.integers(1, 2), pairs(0, 3))
def test_conv1d(width, kernel, stride, dilation, pads):
    assume(width + sum(pads) > (kernel - 1) * dilation)

    def reference(x, filter, bias):
        return F.conv1d(F.pad(x, pads), filter[:, :, 0], bias, stride, 0, dilation, 2)

    keys = {"kernel_size": kernel, "stride": stride, "dilation": dilation, "padding": pads}
    check("conv1d", [(4, width)], reference, filters=6, groups=2, **keys)


@given(pairs(1, 9), pairs(1, 4), pairs(1, 4), pairs(0, 2), st.booleans(), st.booleans())
def test_pooling2d(image, kernel, stride, pads, ceil, count):
    pads = tuple(min(pad, size // 2) for pad, size in zip(pads, kernel))
    assume(fits(image, kernel, (1, 1), pads, pads))
    keys = {"pool_size": kernel, "stride": stride, "padding": pads, "ceil_mode": ceil}
    for kind, reference in {
        "max": lambda x: F.max_pool2d(x, kernel, stride, pads, ceil_mode=ceil),
        "average": lambda x: F.avg_pool2d(x, kernel, stride, pads, ceil, count),
    }.items():
        check("pooling2d", [(2, *image)], reference, pooling=kind, count_padding=count, **keys)


@drawn
@given(pairs(1, 6), pairs(1, 12))
def test_upsample2d(image, size):
    # Where a cell lies exactly between two, PyTorch's nearest goes by its rounding errors.
    nudged = [new / old * (1 - 1e-6) for old, new in zip(image, size)]

    def nearest(mode):
        upsample = getattr(torch._C._nn, mode)
        return lambda x: upsample(x, size, *nudged)

    for kind, coordinates, reference in (
        ("bilinear", "half_pixel", lambda x: F.interpolate(x, size, mode="bilinear")),
        ("bilinear", "align_corners", lambda x: F.interpolate(x, size, None, "bilinear", True)),
        ("nearest", "asymmetric", nearest("upsample_nearest2d")),
        ("nearest", "half_pixel", nearest("_upsample_nearest_exact2d")),
    ):
        keys = {"upsample": kind, "coordinates": coordinates, "size": size}
        check("upsample2d", [(2, *image)], reference, **keys)


SHAPES = st.lists(st.integers(1, 5), min_size=1, max_size=4).map(tuple)


@drawn
@given(SHAPES, st.data())
def test_batch_normalization(shape, data):
    axis = data.draw(st.integers(1, len(shape)))

    def reference(x, gamma, beta):
        return F.batch_norm(x.movedim(axis, 1), None, None, gamma, beta, True, eps=0.01).movedim(
            1, axis
        )

    check("batch_normalization", [shape], reference, axis=axis, epsilon=0.01)


@drawn
@given(SHAPES, st.data())
def test_layer_and_rms_normalization(shape, data):
    axes = sorted(data.draw(st.sets(st.integers(1, len(shape)), min_size=1)))
    last = list(range(-len(axes), 0))

    def layer(x, gamma, beta):
        return F.layer_norm(x.movedim(axes, last), gamma.shape, gamma, beta, 0.01).movedim(
            last, axes
        )

    def rms(x, gamma):
        return F.rms_norm(x.movedim(axes, last), gamma.shape, gamma, 0.01).movedim(last, axes)

    check("layer_normalization", [shape], layer, axis=axes, epsilon=0.01)
    check("rms_normalization", [shape], rms, axis=axes, epsilon=0.01)


@drawn
@given(SHAPES, st.integers(1, 3))
def test_group_normalization(shape, groups):
    def reference(x, gamma, beta):
        return F.group_norm(x, groups, gamma, beta, 0.01)

    shapes = [(shape[0] * groups, *shape[1:])]
    check("group_normalization", shapes, reference, groups=groups, epsilon=0.01)


def torch_recurrent(kind, weights, **options):
    features, unit = weights["weight_ih"].shape[0], weights["weight_hh"].shape[0]
    module = getattr(torch.nn, kind.upper())(features, unit, batch_first=True, **options).double()
    for name, weight in weights.items():
        theirs = weight.t()
        if kind == "gru":
            z, r, g = theirs.chunk(3)
            theirs = torch.cat([r, z, g])
        suffix = "_l0_reverse" if name.startswith("reverse_") else "_l0"
        getattr(module, name.removeprefix("reverse_") + suffix).data = theirs.contiguous()
    return module


@pytest.mark.parametrize("kind", ["rnn", "lstm", "gru"])
@settings(max_examples=10)
@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 3), st.booleans(), st.booleans())
def test_recurrent(kind, steps, features, unit, sequences, both):
    def reference(x, **weights):
        y, state = torch_recurrent(kind, weights, bidirectional=both)(x)
        hidden = state[0] if kind == "lstm" else state
        return y if sequences else torch.cat(list(hidden), -1)[:, None]

    keys = {"return_sequences": sequences, "bidirectional": both, "full_reverse": True}
    _, text, shapes = check(kind, [(steps, features)], reference, unit=unit, **keys)
    fused = probe(kind, text, shapes, 5, threads=2, max_tile=2, eager=True).run()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"nntrain.layers.recurrent.{kind.title()}.fused", lambda *_: None)
        assert_same(fused, probe(kind, text, shapes, 5).run())


def test_rnn_with_relu():
    def reference(x, **weights):
        return torch_recurrent("rnn", weights, nonlinearity="relu")(x)[0]

    check("rnn", [(4, 3)], reference, unit=2, return_sequences=True, hidden_state_activation="relu")


@pytest.mark.parametrize("kind", ["rnn", "lstm", "gru"])
def test_cells(kind):
    def reference(x, *state, **weights):
        state = tuple(each[None] for each in state)
        _, new = torch_recurrent(kind, weights)(x[:, None], state if state[1:] else state[0])
        return tuple(each[0] for each in new) if state[1:] else new[0]

    check(f"{kind}cell", [(4,), *[(3,)] * (1 + (kind == "lstm"))], reference, unit=3)


@drawn
@given(pairs(1, 5), pairs(1, 4), st.booleans())
def test_attention(steps, widths, causal):
    queries, keys = (steps[0],) * 2 if causal else steps

    def reference(query, value, key):
        return F.scaled_dot_product_attention(query, key, value, is_causal=causal)

    shapes = [(2, queries, widths[0]), (2, keys, widths[1]), (2, keys, widths[0])]
    check("attention", shapes, reference, scaled_dot_product=True, causal_mask=causal)


@drawn
@given(pairs(1, 5), st.integers(1, 3), st.integers(1, 3), st.booleans(), st.booleans())
def test_multi_head_attention(steps, heads, width, causal, average):
    queries, keys = (steps[0],) * 2 if causal else steps

    def reference(query, key, value, mask, fc_weight, fc_bias, **weights):
        module = torch.nn.MultiheadAttention(
            heads * width, heads, kdim=10, vdim=11, batch_first=True
        )
        names = ("query", "key", "value")
        for name in names:
            getattr(module, f"{name[0]}_proj_weight").data = weights[f"{name}_fc_weight"].T
        module.in_proj_bias.data = torch.cat([weights[f"{name}_fc_bias"] for name in names])
        module.out_proj.weight.data, module.out_proj.bias.data = fc_weight.T, fc_bias
        if causal:
            mask = mask + torch.full((keys, keys), -np.inf).triu(1)
        y, shares = module(query, key, value, None, True, mask.flatten(0, 1), average)
        return y, shares[:, None] if average else shares

    shapes = [(queries, heads * width), (keys, 10), (keys, 11), (heads, queries, keys)]
    shown = {"return_attention_weight": "after", "average_attention_weight": average}
    check("multi_head_attention", shapes, reference, num_heads=heads, causal_mask=causal, **shown)


CLASS_WEIGHTS = torch.tensor([1, 2, 0.5], dtype=torch.float64)
# fmt: off
LOSSES = [
    ("mse", "", lambda x, t: F.mse_loss(x, t, reduction="none").mean(1)),
    ("mae", "", lambda x, t: F.l1_loss(x, t, reduction="none").mean(1)),
    ("huber", "delta=0.7", lambda x, t: F.huber_loss(x, t, reduction="none", delta=0.7).mean(1)),
    ("kld", "", lambda x, t: F.kl_div(x.log_softmax(1), t, reduction="none").sum(1)),
    ("cross_logits", "", lambda x, t: F.cross_entropy(x, t, reduction="none")),
    ("cross_softmax", "class_weights=1,2,0.5 | label_smoothing=0.2",
     lambda x, t: F.cross_entropy(x, t, CLASS_WEIGHTS, reduction="none", label_smoothing=0.2)),
    ("cross_sigmoid", "class_weights=1,2,0.5 | label_smoothing=0.2",
     lambda x, t: F.binary_cross_entropy_with_logits(
         x, t * 0.8 + 0.1, reduction="none", pos_weight=CLASS_WEIGHTS).mean(1)),
]
# fmt: on


@pytest.mark.parametrize(("kind", "properties", "reference"), LOSSES)
def test_losses_with_sample_weights(kind, properties, reference):
    ours = probe(kind, properties, ["3", "1"])
    label = ours.labels["label it"] = np.array([[0, 1, 0], [0.2, 0.3, 0.5], [0.5, 0, 0.5]])
    x, weights = ours.point.values()
    wanted = reference(torch.tensor(x), torch.tensor(label)).numpy() * weights[:, 0]
    np.testing.assert_allclose(ours.run()[0][-1], wanted, rtol=1e-9)
