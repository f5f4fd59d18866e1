"""For each layer type: properties and input shapes to try it with, and inputs that suit it."""

import numpy as np

from nntrain.layers import Activation

from harness import Probe, network

IMAGE = ["2:3:4"]
PAIRS = [("", ["2:3:4", "2:3:4"]), ("", ["2:1:4", "3:1"]), ("", ["scalar", "2:1:2:3"])]

SAMPLES = {
    "input": [("normalization=true", IMAGE), ("standardization=true", IMAGE)],
    "weight": [("dim=2:3", []), ("shape=scalar", [])],
    "fully_connected": [
        ("unit=3", ["1:1:5"]),
        ("unit=1 | disable_bias=true", IMAGE),
        ("unit=40", ["1:2:1"]),
        ("unit=3 | lora_rank=2 | lora_alpha=3", ["5"]),
    ],
    "embedding": [("in_dim=3 | out_dim=40", ["1:1:5"]), ("in_dim=4 | out_dim=1", ["2:3"])],
    "activation": [
        *((f"activation={name}", IMAGE) for name in Activation),
        ("activation=softmax | axis=1", IMAGE),
        ("activation=leaky_relu | alpha=2", IMAGE),
    ],
    "periodic_embedding": [
        ("frequencies=2 | max_frequency=2", ["1:1:3"]),
        ("columns=0,2,3 | frequencies=3 | max_frequency=3 | clip=1", ["5"]),
    ],
    "ensemble": [
        ("unit=4 | members=3 | dropout_rate=0.2", ["1:1:5"]),
        ("unit=3 | members=1 | depth=1 | disable_bias=true", ["2"]),
    ],
    "prelu": [("", IMAGE), ("axis=1,3", IMAGE)],
    "dropout": [("dropout_rate=0.4", ["1:3:3", "2:1:2"])],
    "conv2d": [
        ("filters=3 | kernel_size=3,2 | padding=same", ["2:5:4"]),
        ("filters=40 | kernel_size=2 | stride=2,3 | dilation=2,1 | padding=1,0,2,1", ["9:6:7"]),
        ("filters=6 | kernel_size=3 | groups=2", ["4:4:5"]),
        ("filters=1 | kernel_size=1", ["1:3:3"]),
    ],
    "depthwiseconv2d": [
        ("kernel_size=3 | padding=1 | stride=2", ["3:5:5"]),
        ("filters=4 | kernel_size=2", IMAGE),
    ],
    "conv2dtranspose": [
        ("filters=3 | kernel_size=3,2 | stride=2 | padding=1,0 | output_padding=1", IMAGE),
        ("filters=6 | kernel_size=2 | groups=2", ["4:2:3"]),
    ],
    "conv1d": [
        ("filters=3 | kernel_size=3 | dilation=2 | padding=causal", ["2:1:7"]),
        ("filters=2 | kernel_size=2 | disable_bias=true", ["3:5"]),
    ],
    "pooling2d": [
        *(
            (f"pooling={kind} | {window}", ["2:5:6"])
            for kind in ("max", "average")
            for window in ("pool_size=2 | stride=2", "pool_size=3,2 | stride=2,1 | padding=same")
        ),
        ("pooling=global_max", IMAGE),
        ("pooling=global_average", IMAGE),
    ],
    "upsample2d": [
        ("upsample=nearest | kernel_size=2,3", IMAGE),
        ("upsample=bilinear | size=5,3", IMAGE),
    ],
    "batch_normalization": [
        ("", ["3:2:4"]),
        ("", ["1:1:4"]),
        ("axis=2", IMAGE),
        ("freeze_statistics=true", ["3:2:2"]),
    ],
    "layer_normalization": [("", IMAGE), ("axis=1,3 | disable_bias=true", IMAGE)],
    "rms_normalization": [("", ["5"]), ("axis=2", IMAGE)],
    "group_normalization": [("groups=2", ["4:3:2"])],
    "affine": [("", IMAGE)],
    "flatten": [("", IMAGE), ("end_dimension=2", IMAGE)],
    "reshape": [("target_shape=4:2:3", IMAGE), ("target_shape=-1", IMAGE), ("shape=6:4", IMAGE)],
    "permute": [("direction=3,1,2", IMAGE), ("direction=2,4,1,3", ["2:3:1:4"])],
    "channel_shuffle": [("split_number=2", ["6:2:3"])],
    "identity": [("", ["2:3:4", "5"])],
    "multiout": [("", IMAGE)],
    "cast": [("", IMAGE)],
    "concat": [("", ["2:3:4", "2:3:1"]), ("axis=2", ["2:1:4", "2:3:4", "2:2:4"])],
    "split": [("axis=2", IMAGE), ("axis=-1 | sizes=1,3", IMAGE)],
    "slice": [
        ("axis=3 | start_index=2 | end_index=4", IMAGE),
        ("axis=1 | start_index=5 | end_index=0 | step=-2", ["5:2"]),
    ],
    "pad": [("padding=1,0,2,1 | value=3", IMAGE), ("padding=2,1,9,30 | mode=reflect", IMAGE)],
    "gather": [
        ("axis=2 | indices=2,0,-1", IMAGE),
        ("axis=2", ["2:3:4", "2:5:4"]),
        ("axis=3", ["2:3:4", "6"]),
    ],
    "addition": [("", IMAGE), ("", ["2:3:4", "2:3:4", "2:1:4"])],
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "maximum", "minimum"), PAIRS),
    "compare": [("relation=less", ["2:3:4", "4"])],
    "where": [("", ["2:3:4", "3:1", "4"])],
    **{
        kind: [("", IMAGE)]
        for kind in ("negative", "abs", "sqrt", "exp", "log", "sin", "cos", "tan", "erf")
    },
    **{kind: [("", IMAGE)] for kind in ("expm1", "log1p", "sign")},
    # Only where it clips is its straight-through gradient that of central differences.
    "quantize": [("scale=1e-9 | zero_point=3", IMAGE)],
    "round": [(f"mode={mode}", IMAGE) for mode in ("nearest", "floor", "ceil", "trunc")],
    "pow": [*((f"exponent={n}", IMAGE) for n in (0, 2, 3, -1.5)), ("", ["2:3:4", "4"])],
    "clip": [("min=-0.5 | max=0.3", IMAGE), ("max=0", IMAGE), ("", IMAGE)],
    "rescale": [("scale=2 | offset=-1", IMAGE)],
    "matmul": [("", ["2:3:4", "2:4:5"]), ("", ["4", "2:4:3"]), ("", ["3:4", "4"])],
    **{
        f"reduce_{kind}": [("axis=2", IMAGE), ("axis=1,3 | keep_dims=false", IMAGE)]
        for kind in ("sum", "mean", "max", "min")
    },
    **{
        kind: [
            ("unit=3", ["1:4:2"]),
            ("unit=2 | return_sequences=true | bidirectional=true | integrate_bias=true", ["3:2"]),
            (
                "unit=2 | hidden_state_activation=softplus | dropout_rate=0.3 | reverse=true",
                ["3:2"],
            ),
        ]
        for kind in ("rnn", "lstm", "gru")
    },
    "rnncell": [("unit=3", ["1:1:2", "1:1:3"])],
    "grucell": [(f"unit=3 | reset_after={after}", ["2", "3"]) for after in (True, False)],
    "lstmcell": [("unit=3 | disable_bias=true", ["1:1:2", "1:1:3", "1:1:3"])],
    "zoneout_lstmcell": [
        ("unit=3 | hidden_state_zoneout_rate=0.5 | cell_state_zoneout_rate=0.3", ["2", "3", "3"])
    ],
    "attention": [
        ("", ["1:2:3", "1:4:3"]),
        ("causal_mask=true", ["3:2", "3:4", "3:2"]),
        ("num_heads=4 | num_key_value_heads=2 | dropout_rate=0.3", ["1:2:8", "1:3:6", "1:3:4"]),
    ],
    "rotary_encoding": [("head_dim=4", ["1:3:8"])],
    "position_embedding": [("in_dim=6 | first_position=2", ["1:3:4"])],
    "tied_embedding": [],  # It needs an embedding; the tests of checkpoints check its gradient.
    "multi_head_attention": [
        ("num_heads=2 | causal_mask=true | dropout_rate=0.3", ["1:3:4"]),
        (
            "num_heads=2 | projected_key_dim=2 | projected_value_dim=1 | output_shape=5"
            " | return_attention_weight=before",
            ["1:2:3", "1:4:2", "1:4:5", "2:2:4"],
        ),
    ],
    "mol_attention": [("unit=3 | mol_k=2", ["1:1:4", "1:5:4", "1:1:2", "1:1:1"])],
    "positional_encoding": [("", ["1:3:5"])],
    "masking": [("", ["1:3:4"])],
    "preprocess_flip": [("", IMAGE)],
    "preprocess_translate": [("random_translate=0.4", IMAGE)],
    "preprocess_l2norm": [("", ["1:1:4"])],
    "centroid_knn": [],  # It has no gradient.
    **{kind: [("", IMAGE), ("", ["2:3:4", "1:1:1"])] for kind in ("mse", "mae", "huber", "kld")},
    "cross_sigmoid": [("", IMAGE), ("class_weights=1,3 | label_smoothing=0.1", ["2:1"])],
    "cross_softmax": [("", IMAGE), ("class_weights=1,2,3 | label_smoothing=0.1", ["2:3", "2:1"])],
    "cross_logits": [("", IMAGE), ("", ["1:1:1"])],
    "cross_sigmoid_logits": [("", IMAGE)],
    "cross_dice": [("", IMAGE), ("class_weights=1,2,3 | label_smoothing=0.1", ["2:2:3"])],
    "reconstruction": [("", ["1:1:24", "2:3:4"]), ("", ["2:3:4", "2:3:4"])],
    "quantile": [("", ["1:1:6"]), ("quantiles=0.5,0.8", ["1:1:2", "1:1:1"])],
    "triplet": [],  # It needs classes and a batch size; test_task_losses.py checks its gradient.
    "kld_logits": [("", IMAGE)],
    "cross_tokens": [("", ["1:3:4"])],
    "constant_derivative": [],  # Its gradient is not that of its loss, on purpose.
}


def whole(count):
    """Whole numbers below `count`, and a half so that a small step changes none."""
    return lambda x: np.random.default_rng(0).integers(count, size=x.shape) + 0.5


DOMAINS = {
    **{kind: {0: lambda x: abs(x) + 0.2} for kind in ("sqrt", "log", "log1p", "pow")},
    "embedding": {0: whole(3)},
    "gather": {1: whole(3)},
    "mol_attention": {3: whole(5)},
}


def lone(properties, shapes):
    """One layer, named `it`, that reads the inputs x0, x1, ... of exactly these shapes."""
    inputs = {f"x{n}": f"type=input | shape={shape}" for n, shape in enumerate(shapes)}
    order = f"input_layers={','.join(inputs)}" if inputs else ""
    return network({**inputs, "it": f"{properties} | {order}"}, order)


def probe(kind, properties, shapes, batch=3, **options):
    result = Probe(lone(f"type={kind} | {properties}", shapes), batch, **options)
    for number, suit in DOMAINS.get(kind, {}).items():
        if (name := f"input x{number}") in result.point:
            result.point[name] = suit(result.point[name])
    return result
