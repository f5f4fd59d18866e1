"""The tables of a `.ms` file, in the current schema and in the one before release 1.2."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from nntrain.interop.ms.flatbuffer import Table, Union, table


class Act(enum.IntEnum):
    """The activation that an operator applies last."""

    NONE, RELU, SIGMOID, RELU6, ELU, LEAKY_RELU = range(6)
    SOFTPLUS, TANH, SELU, HARD_SWISH, HARD_SIGMOID = range(9, 14)
    LINEAR, HARD_TANH = 15, 16
    SWISH, GELU = 18, 19


class PadMode(enum.IntEnum):
    EXPLICIT, SAME, VALID = range(3)


class Reduce(enum.IntEnum):
    MEAN, MAX, MIN, PRODUCT, SUM, SUM_OF_SQUARES = range(6)


NCHW, NHWC = 0, 1
TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
VALUE, PARAMETER, NODE_OUTPUT = range(3)
BOOL, INT8, INT32, FLOAT16, FLOAT32 = 30, 32, 34, 42, 43
DATA_TYPES = {
    BOOL: "?", INT8: "i1", 33: "<i2", INT32: "<i4", 35: "<i8", 37: "u1",
    FLOAT16: "<f2", FLOAT32: "<f4", 44: "<f8",
}  # fmt: skip

_QUANTIZATION = table(
    scale=("d", 1), zero="i", low="d", high="d", narrow=("?", True), bits=("i", 8), used="?",
    factor=("f", 1), shift="f",
)  # fmt: skip
_TENSOR = table(
    role="i", data_type="i", shape=["i"], layout="i", references="i", offset="i", data=bytes,
    quantization=[_QUANTIZATION], clusters=["f"], name=str, huffman="?", compression="i",
    external=[table()],
)  # fmt: skip
_SUBGRAPH = table(name=str, inputs=["I"], outputs=["I"], nodes=["I"], tensors=["I"])


@dataclass(frozen=True, eq=False)
class Schema:
    identifier: bytes | None
    kinds: tuple[str, ...]
    """The operators, by their number."""
    operators: Mapping[str, Table]
    """The fields of the operators that are read, if they have any."""

    @cached_property
    def root(self) -> Table:
        fields = Union({self.kinds.index(kind): each for kind, each in self.operators.items()})
        node = table(
            name=str, role="i", primitive=table(number="B", fields=fields), inputs=["I"],
            outputs=["I"],
        )  # fmt: skip
        return table(
            name=str, version=str, framework="i", inputs=["I"], outputs=["I"], pool=None,
            nodes=[node], tensors=[_TENSOR], subgraphs=[_SUBGRAPH], obfuscated="?",
        )  # fmt: skip


_KINDS = """
    None Abs Activation ActivationGrad Adam AddFusion AdderFusion AddGrad AddN All ApplyMomentum
    ArgMaxFusion ArgMinFusion Assert Assign AssignAdd AudioSpectrogram AvgPoolFusion AvgPoolGrad
    BatchNorm BatchNormGrad BatchToSpace BatchToSpaceND BiasAdd BinaryCrossEntropy
    BinaryCrossEntropyGrad BiasAddGrad BroadcastTo Cast Ceil Clip Concat Attention
    Conv2DBackpropFilterFusion Conv2DBackpropInputFusion Conv2DFusion Conv2dTransposeFusion Cos
    ConstantOfShape Crop CustomExtractFeatures CustomNormalize CustomPredict DeConv2DGradFilter
    Depend DepthToSpace DetectionPostProcess DivFusion DivGrad Dropout DropoutGrad Elu Eltwise Equal
    EmbeddingLookupFusion ExpFusion ExpandDims FakeQuantWithMinMaxVars
    FakeQuantWithMinMaxVarsPerChannel FftReal FftImag Flatten FlattenGrad Floor FloorDiv FloorMod
    Fill FullConnection FusedBatchNorm Gather GatherNd Greater GreaterEqual HashtableLookup
    InstanceNorm LayerNormFusion LeakyRelu Less LessEqual Log LogGrad LogicalAnd LogicalNot
    LogicalOr LpNormalization LRN LshProjection LSTM L2NormalizeFusion MatMulFusion Maximum
    MaximumGrad MaxPoolFusion MaxPoolGrad SwitchLayer Mfcc Minimum MinimumGrad Mod MulFusion MulGrad
    Neg NegGrad NotEqual NonMaxSuppression OneHot OnesLike PadFusion PartialFusion PowerGrad
    PowFusion PriorBox PReLUFusion QuantDTypeCast Rank Range Reciprocal RealDiv ReduceFusion Reshape
    Resize ReverseSequence ReverseV2 Rfft ROIPooling Round Rsqrt ScaleFusion ScatterNd SGD Shape
    SigmoidCrossEntropyWithLogits SigmoidCrossEntropyWithLogitsGrad Sin SkipGram SliceFusion
    SmoothL1Loss SmoothL1LossGrad Softmax SoftmaxCrossEntropyWithLogits SpaceToBatch SpaceToBatchND
    SpaceToDepth SparseSoftmaxCrossEntropyWithLogits SparseToDense Split Sqrt Squeeze Square
    SquaredDifference Stack StridedSlice SubFusion SubGrad Switch TensorListFromTensor
    TensorListGetItem TensorListReserve TensorListSetItem TensorListStack TileFusion TopKFusion
    Transpose Unique UnsortedSegmentSum Unsqueeze Unstack LSTMGrad Where ZerosLike Select
    ScatterNdUpdate GRU NonZero InvertPermutation Size RandomStandardNormal CropAndResize Erf
    StridedSliceGrad IsFinite LinSpace UniformReal AbsGrad RsqrtGrad SqrtGrad LayerNormGrad
    ResizeGrad Splice LogSoftmax Call Custom CumSum SplitWithOverlap GenOP RaggedRange GLU
    TensorArray TensorArrayRead TensorArrayWrite Affine AllGather ReduceScatter DynamicQuant
    LSTMGradData LSTMGradWeight RandomNormal NLLLoss NLLLossGrad FormatTranspose GatherD
    GroupNormFusion Log1p TensorScatterAdd SparseFillEmptyRows SparseReshape SparseSegmentSum
    ScatterElements Triu Tril AdamWeightDecay FillV2
"""

_ACT, _AXIS, _AXES = table(act="b"), table(axis="q"), table(axes=["q"])
# Pairs are height, width; pads are top, bottom, left, right.
_WINDOW = {"layout": "i", "kernel": ["q"], "stride": ["q"], "dilation": ["q"], "pad_mode": "b"}
_FILTERS = {"pads": ["q"], "mode": "q", "groups": "q", "inputs": "q", "outputs": "q", "act": "b"}
_POOL = table(
    kernel=["q"], stride=["q"], pads=["q"], pad_mode="b", ceil="b", layout="i", whole="?", act="b"
)

CURRENT = Schema(
    b"MSL2",
    tuple(_KINDS.split()),
    {
        "Activation": table(act="b", alpha="f", low="f", high="f", approximate="?"),
        **dict.fromkeys(("AddFusion", "SubFusion", "MulFusion", "DivFusion"), _ACT),
        "AvgPoolFusion": _POOL,
        "BatchNorm": table(epsilon="f", layout="i", training="?"),
        "BiasAdd": table(layout="i"),
        "Clip": table(high="f", low="f"),
        "Concat": _AXIS,
        "Conv2DFusion": table(**_WINDOW, **_FILTERS),
        "Conv2dTransposeFusion": table(**_WINDOW, pad=["q"], **_FILTERS, output_pads=["q"]),
        "DepthToSpace": table(block="q", layout="i", mode=str),
        "Dropout": table(keep=("f", 0.5)),
        "Eltwise": table(mode="b"),
        "Elu": table(alpha="f"),
        "ExpFusion": table(base=("f", -1), scale=("f", 1), shift="f"),
        "Flatten": table(axis=("q", 1)),
        "FullConnection": table(has_bias="?", use_axis="?", axis="q", act="b"),
        "FusedBatchNorm": table(epsilon=("f", 1e-4), momentum=("f", 0.9), mode="q"),
        "LayerNormFusion": table(axis="q", epsilon=("f", 1e-5), affine="?", weight_axis="q"),
        "LeakyRelu": table(slope="f"),
        "LogSoftmax": _AXIS,
        "MatMulFusion": table(transpose_a="?", transpose_b="?", act="b"),
        "MaxPoolFusion": _POOL,
        "PadFusion": table(pads=None, mode="b", value="f"),
        "PowFusion": table(scale=("f", 1), shift="f"),
        "PReLUFusion": table(shared="?"),
        "ReduceFusion": table(keep="?", mode="b", to_end="?", coefficient="f"),
        "Resize": table(
            layout="i", method="b", height="q", width="q", keep_aspect="?", coordinates="b",
            cubic="f", exclude_outside="q", outside="f", rounding="b",
        ),
        "ScaleFusion": table(axis="q", act="b"),
        "SliceFusion": _AXES,
        "Softmax": _AXES,
        "Split": table(count="q", sizes=["q"], axis="q"),
        "Squeeze": _AXES,
        "Stack": _AXIS,
        "StridedSlice": table(from_start="q", to_end="q", ellipsis="q", new_axes="q", shrink="q"),
        "TileFusion": _AXES,
        "Unsqueeze": _AXES,
        # Training.
        "Adam": table(locking="?", nesterov="?"),
        "ApplyMomentum": table(nesterov="?"),
        "BinaryCrossEntropy": table(reduction="b"),
        "NLLLoss": table(reduction="b"),
        "SGD": table(nesterov="?", dampening="f", decay="f"),
        "SmoothL1Loss": table(beta="f"),
        "SparseSoftmaxCrossEntropyWithLogits": table(is_gradient="?"),
    },
)  # fmt: skip

_OLD_KINDS = """
    None Concat SoftMax Activation Conv2D FusedBatchNorm BatchNorm BiasAdd Pooling ROIPooling
    DepthwiseConv2D DeDepthwiseConv2D Resize DetectionPostProcess FullConnection Mean DeConv2D Scale
    Reshape Eltwise NetOutput Add Sub MatMul StridedSlice Power Slice Stack Mul RealDiv Pad Maximum
    Minimum PReLU LeakyReLU ArgMax ArgMin Exp Crop Range Rsqrt ExpandDims Tile Cast Shape Nchw2Nhwc
    Nhwc2Nchw QuantDTypeCast Split Permute FakeQuantWithMinMaxVars Equal Less Greater NotEqual
    LessEqual GreaterEqual Min Floor Abs Neg Cos Sin Sqrt Square Constant Log Tan Atan Asin Clip
    Transpose Squeeze Unsqueeze Upsample Dropout Broadcast BroadcastTo Lrn ZerosLike TopK
    SpaceToDepth SpaceToBatch SparseToDense ReverseSequence Rank Gather GatherNd Fill Elu
    DepthToSpace BatchToSpace AddN Ceil EmbeddingLookup EmbeddingLookupSparse FloorDiv FloorMod
    L2Norm LocalResponseNormalization MatrixDiag Reduce Reverse Round Select Scatter ScatterND
    ConstantOfShape Unique Unstack LogicalAnd LogicalOr LogicalXor LogicalNot OnnxInt8Quantize
    OnnxInt8Dequantize FakeQuantWithMinMax FakeQuantWithMinMaxPerChannel BatchNormFold MulFold
    AddFold SquaredDifference Flatten FlattenGrad TupleGetItem Div Where OneHot Lstm
"""

_OLD_WINDOW = {
    **dict.fromkeys(("kernel_w", "kernel_h", "stride_w", "stride_h"), "i"),
    "pad_mode": "b",
    **dict.fromkeys(("top", "bottom", "left", "right"), "i"),
}
_OLD_FILTERS = {**_OLD_WINDOW, "dilation_w": "i", "dilation_h": "i", "has_bias": "?", "act": "b"}
_OLD_CONVOLUTION = table(layout="i", groups="i", inputs="i", outputs="i", **_OLD_FILTERS)
_OLD_DEPTHWISE = table(layout="i", inputs="i", multiplier="i", **_OLD_FILTERS)

OLD = Schema(
    None,
    tuple(_OLD_KINDS.split()),
    {
        "Activation": table(act="b", alpha=("f", 0.2), low=("f", -1), high=("f", 1)),
        **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _ACT),
        "BatchNorm": table(epsilon=("f", 1e-5)),
        "Clip": table(high="f", low="f"),
        "Concat": table(axis="i"),
        "Conv2D": _OLD_CONVOLUTION,
        "DeConv2D": _OLD_CONVOLUTION,
        "DeDepthwiseConv2D": _OLD_DEPTHWISE,
        "DepthToSpace": table(block="i"),
        "DepthwiseConv2D": _OLD_DEPTHWISE,
        "Eltwise": table(mode="b"),
        "Elu": table(alpha=("f", 1)),
        "Exp": table(base=("f", -1), scale=("f", 1), shift="f"),
        "ExpandDims": table(axis="i"),
        "FullConnection": table(has_bias="?", axis="i", use_axis="?", act="b"),
        "FusedBatchNorm": table(epsilon=("f", 1e-5), momentum=("f", 0.9)),
        "LeakyReLU": table(slope="f"),
        "MatMul": table(broadcast="?", transpose_a="?", transpose_b="?"),
        "Mean": table(axes=["i"], keep="?"),
        "Pad": table(pads=["i"], mode="b", value="f"),
        "Pooling": table(layout="i", mean="b", whole="?", **_OLD_WINDOW, ceil="b", act="b"),
        "Power": table(power="f", scale="f", shift="f"),
        "PReLU": table(shared="?", slope=["f"]),
        "Reduce": table(axes=["i"], keep="i", mode="b", to_end="?", coefficient=("f", 1)),
        "Reshape": table(layout="i", shape=["q"]),
        "Resize": table(layout="i", method="b", height="q", width="q", align_corners="?"),
        "Scale": table(axis="i", act="b"),
        "SoftMax": table(axis=("i", -1)),
        "Split": table(count="i", sizes=["i"], axis="i"),
        "Squeeze": table(axes=["i"]),
        "Stack": table(axis="i"),
        "Transpose": table(order=["i"]),
        "Unsqueeze": table(axes=["i"]),
    },
)
