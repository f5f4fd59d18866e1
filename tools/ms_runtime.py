"""Run a `.ms` file in MindSpore Lite: `python ms_runtime.py MODEL.ms INPUTS.npz OUTPUTS.npz`.

This is for the Python 3.7 that the runtime needs, and `check_ms.py` calls it. Arrays are in the
file's order and layout.
"""

import sys

import mindspore_lite
import numpy as np


def main(path, inputs_path, outputs_path):
    context = mindspore_lite.Context()
    context.target = ["cpu"]
    context.cpu.thread_num = 1
    model = mindspore_lite.Model()
    model.build_from_file(path, mindspore_lite.ModelType.MINDIR_LITE, context)
    stored = np.load(inputs_path)
    arrays = [stored[f"arr_{index}"] for index in range(len(stored))]
    shapes = [list(array.shape) for array in arrays]
    if shapes != [tensor.shape for tensor in model.get_inputs()]:
        model.resize(model.get_inputs(), shapes)
    inputs = model.get_inputs()
    for tensor, array in zip(inputs, arrays):
        tensor.set_data_from_numpy(np.ascontiguousarray(array))
    np.savez(outputs_path, *[y.get_data_to_numpy() for y in model.predict(inputs)])


if __name__ == "__main__":
    main(*sys.argv[1:])
