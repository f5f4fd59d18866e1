"""Each row of docs/reference/calls.md runs on the model y = w·x, with the effect stated here."""

import re
from pathlib import Path

import numpy as np
import pytest

import nntrain

from support import ROOT

ROWS = re.findall(
    r"^\| `([\w.]+)`[^|]*\| `([^`]+)` \|",
    (ROOT / "docs/reference/calls.md").read_text("utf-8"),
    re.MULTILINE,
)
ABSOLUTE = re.search(
    r"# absolute\.ini\n(.*?)```", (ROOT / "docs/how-to/sessions.md").read_text("utf-8"), re.DOTALL
)[1]

EFFECTS = {  # `it` is the value of the row's last expression.
    "CreateSession": "it.is_train and it.step(x, y) == 1",
    "CreateTransferSession": "list(it.gradients()) == ['out.weight'] and len(it.weights()) == 2",
    "TrainCfg.loss_name_": "it.step([0, 0], [5]) == 5",
    "TrainCfg.accumulate_gradients_": "it.step(x, y) == it.step(x, y) == 1",
    "MixPrecisionCfg": "it.loss_scale == 64",
    "Train": "it and session.step(x, y) > session.step(x, y)",
    "Eval": "it and session.step(x, y) == session.step(x, y)",
    "GetInputs model_get_input_tensors_info GetInputTensorsInfo": "it == [('x', (1,) * 4, 'f4')]",
    "model_get_output_tensors_info GetOutputTensorsInfo": "it == [('out', (1,) * 4, 'f4')]",
    "RunGraph": "it == 1 and w() == 0.2",
    "GetOutputs": "it == {'out': 1}",
    "GetPredictions": "it.item() == 0 and w() == 0.2",
    "Resize": "model.inputs[0].shape[0] == 4 and session.step(x * 4, y * 4) == 1",
    "SetLearningRate": "session.step(x, y) and w() == 0.5",
    "GetLearningRate": "it == 0.1",
    "GetOptimizerParams": "it['type'] == 'sgd' and float(it['momentum']) == 0",
    "SetOptimizerParams": "it.run(epochs=2) and w(it) == 0.54",
    "SetupVirtualBatch": "session.step(x, y) == session.step(x, y) and w() == 0.4",
    "GetGradients": "it['out.weight'] == -2",
    "ApplyGradients": "w() == 0.5",
    "GetFeatureMaps GetTrainableParams model_get_weight": "it == {'out.weight': 0}",
    "UpdateFeatureMaps model_load Load": "w() == 3",
    "Export": "Session('state.safetensors').learning_rate == 0.1",
    "ExportInference": "Session('slim.safetensors').learning_rate == 0",
    "TrainLoop.Train model_run Run": "it.epoch == [1, 2] and w() == 0.36",
    "TrainLoop.Eval": "it == {'loss': 1} and session.is_train",
    "model_construct": "refused(it.compile)",
    "model_construct_with_conf Model": "it.get_property('loss') == 'mse'",
    "model_compile Compile": "draft.inputs[0].shape[0] == 2",
    "model_destroy Dispose": "refused(model.summary)",
    "model_get_summary GetSummary": "'disable_bias' in it",
    "model_add_layer AddLayer": "draft.compile() or draft.outputs[0].shape[-1] == 2",
    "model_get_layer GetLayer": "it.get_property('unit') == '1' and refused(it.close)",
    "model_set_optimizer SetOptimizer": "Session(draft).learning_rate == 0.0001",
    "model_set_dataset SetDataset": "model.evaluate()['loss'] == 4",
    "model_save Save": "Path('copy.bin').stat().st_size == 12 and Model('copy.ini')",
    "layer_create": "it.get_property('type') == 'fully_connected'",
    "layer_set_property": "layer.get_property('unit') == '5'",
    "layer_destroy": "refused(layer.set_property)",
    "optimizer_create": "it.get_property('beta1') == '0.9'",
    "optimizer_set_property": "optimizer.get_property('learning_rate') == '0.5'",
    "optimizer_set_lr_scheduler": (
        "draft.set_optimizer(optimizer) or Session(draft).learning_rate == 3"
    ),
    "optimizer_destroy": "refused(optimizer.set_property)",
    "lr_scheduler_create": "it.get_property('type') == 'exponential'",
    "lr_scheduler_set_property": "scheduler.get_property('learning_rate') == '0.5'",
    "lr_scheduler_destroy": "refused(scheduler.set_property)",
    "dataset_create dataset_add_file dataset_add_generator": (
        "model.set_dataset(it) or model.run() and w() == 0.2"
    ),
    "dataset_set_property_for_mode": "dataset.get_property('buffer_size') == '7'",
    "dataset_destroy": "refused(dataset.set_property)",
}
EFFECT = {call: effect for calls, effect in EFFECTS.items() for call in calls.split()}


def refused(call):
    with pytest.raises(nntrain.Error):
        call()
    return True


def test_the_table_has_these_rows():
    assert sorted(call for call, _ in ROWS) == sorted(EFFECT)


@pytest.mark.parametrize(("call", "code"), ROWS, ids=[call for call, _ in ROWS])
def test_row(line, call, code):
    session = nntrain.Session(line(), train_mode=True)
    session.save("line.safetensors")
    Path("absolute.ini").write_text(ABSOLUTE)
    np.float32([3]).tofile("three.bin")
    names = {name: getattr(nntrain, name) for name in nntrain.__all__} | {
        "session": session,
        "model": session.model,
        "draft": nntrain.Model("line.ini"),
        "content": Path("line.safetensors").read_bytes(),
        "layer": nntrain.create_layer("fully_connected", unit=2),
        "optimizer": nntrain.create_optimizer("sgd"),
        "scheduler": nntrain.create_scheduler("constant", learning_rate=3),
        "dataset": nntrain.create_dataset(([[1]], [[2]])),
        "x": [[1]],
        "y": [[1]],
        "w": lambda model=session.model: round(model.predict([1]).item(), 5),
        "refused": refused,
        "Path": Path,
    }
    *first, last = code.split("; ")
    exec("\n".join([*first, f"it = {last}"]), names)
    assert eval(EFFECT[call], names)
