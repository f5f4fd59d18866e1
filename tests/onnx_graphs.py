"""Small ONNX graphs written as text, and ONNX Runtime to check them against."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper


def graph(text, path="m.onnx", opset=20, **arrays):
    """`text` is a graph in ONNX's own syntax. An initializer given as a shape is random."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')
    rng = np.random.default_rng(1)
    for name, given in arrays.items():
        if isinstance(given, tuple):
            given = rng.uniform(0.2, 1, given) * (
                1 if name == "var" else rng.choice([-1, 1], given)
            )
        array = np.asarray(given)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(str(path), options)


def run(path, *inputs):
    runtime = session(path)
    outputs = runtime.run(None, {each.name: x for each, x in zip(runtime.get_inputs(), inputs)})
    return outputs[0] if len(outputs) == 1 else outputs


def assert_agree(model, path, *inputs, tolerance=1e-5):
    """The model predicts what the runtime computes from the file, which is returned."""
    theirs, ours = run(path, *inputs), model.predict(inputs)
    assert ours.squeeze().shape == theirs.squeeze().shape
    np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, atol=tolerance, rtol=tolerance)
    return theirs


def classifier(path="m.onnx", ending="Identity", batch="N"):
    """Convolution, normalization and two dense layers, with its sizes written into a reshape."""
    return graph(
        f"""(float[{batch},2,6,6] image) => (float[{batch},3] scores) {{
            c = Conv<pads=[1,1,1,1], strides=[2,2]>(image, conv_w)
            bn = BatchNormalization(c, gamma, beta, mean, var)
            r = Relu(bn)
            pool = GlobalAveragePool(r)
            flat = Reshape(pool, flat_shape)
            hidden = Gemm<transB=1>(flat, hidden_w, hidden_b)
            t = Tanh(hidden)
            fc = MatMul(t, fc_w)
            biased = Add(fc, fc_b)
            row = Reshape(biased, row_shape)
            scores = {ending}(row)
        }}""",
        path,
        conv_w=(4, 2, 3, 3),
        **dict.fromkeys(("gamma", "beta", "mean", "var"), (4,)),
        flat_shape=[-1, 4],
        hidden_w=(5, 4),
        hidden_b=(1, 5),
        fc_w=(5, 3),
        fc_b=(3,),
        row_shape=[-1, 3],
    )
