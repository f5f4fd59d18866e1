"""Check stand-alone C in every way, and measure it. Nothing here runs on a board.

    python tools/check_devices.py layers [KIND...]   every sample, by gcc and clang, sanitized
    python tools/check_devices.py targets            four models on a Cortex-M4 and on aarch64
    python tools/check_devices.py table FOLDER       the table of docs/reference/c.md

It needs gcc, clang and qemu-aarch64. FOLDER holds the float models of MLPerf Tiny.
"""

import argparse
import contextlib
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import nntrain

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
import devices
from layer_samples import SAMPLES

MICRO_ARENAS = {"pretrainedResnet": 203_376, "vww_96_float": 324_800, "kws_ref_model_float32": None}
"""What TensorFlow Lite Micro needs."""


def run_all(checks):
    failed = 0
    for title, check in checks.items():
        try:
            check()
            print(f"{title}: agrees", flush=True)
        except (AssertionError, nntrain.Error) as error:
            failed += 1
            print(f"{title}: {str(error)[:1500]}", flush=True)
    print(f"{len(checks) - failed} of {len(checks)} agree")
    return bool(failed)


def layers(kinds):
    return run_all(
        {
            f"{kind} {sample}": partial(devices.check_layer, kind, *sample, "gcc clang")
            for kind in kinds or SAMPLES
            for sample in SAMPLES[kind]
        }
    )


def targets(_):
    checks = {name: partial(devices.check_network, name, "m4 aarch64") for name in devices.NETWORKS}
    return run_all(checks | {"sound": partial(devices.check_sound, "m4 aarch64")})


def measured(title, model, train, arena=None):
    """One prediction, or one update, which must give what Python gives."""
    report = nntrain.export_c(model, "m.c", train=train)
    chip = devices.CortexM4("m.c")
    x = np.random.default_rng(0).random(model.inputs[0].shape[1:], np.float32)
    expected = model.predict(x)
    struct, sample = chip.place(bytes(report.ram)), chip.place(x.tobytes())
    chip.call("m_init", struct)
    if train:
        label = np.eye(expected.size, dtype=np.float32)[0]
        run = chip.call("m_train", struct, sample, chip.place(label.tobytes()), 1, counted=True)
        nntrain.Session(model, train_mode=True).step(x, label)
        expected = model.predict(x)
    output = chip.place(bytes(expected.nbytes))
    prediction = chip.call("m_predict", struct, sample, output, counted=not train)
    devices.close(np.frombuffer(chip.read(output, expected.nbytes), np.float32), expected)
    run = run if train else prediction
    ram = report.ram + chip.static_data + run.stack
    share = f"{arena:,} | {ram / arena:.0%}" if arena else " | "
    print(
        f"| {title} | {report.ram:,} | {run.stack} | {ram:,} | {share} | {report.flash:,} "
        f"| {chip.flash - report.flash:,} | {report.multiply_adds:,} "
        f"| {run.instructions / report.multiply_adds:.2f} |",
        flush=True,
    )


def table(arguments):
    (folder,) = arguments
    print(
        "| Model | Struct | Stack | RAM | TFLite Micro's arena | RAM against that | Constants "
        "| Code | Multiply-adds | Instructions for each |\n|---|" + "--:|" * 9
    )
    for name, arena in MICRO_ARENAS.items():
        measured(f"`{name}`", nntrain.Model(path := folder / f"{name}.tflite"), False, arena)
    frozen = list(dict.fromkeys(name.rpartition(".")[0] for name in nntrain.Model(path).weights()))
    model = nntrain.import_model(
        path, loss="cross", batch_size=1, freeze=frozen[:-1], overrides=["Optimizer.type=adam"]
    )
    measured("the same, as Adam trains its last layer at batch 1", model, True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["layers", "targets", "table"])
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    if options.command == "table":
        options.arguments = [Path(each).resolve() for each in options.arguments]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return globals()[options.command](options.arguments)


if __name__ == "__main__":
    sys.exit(main())
