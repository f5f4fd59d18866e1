"""Write a model in another format, which the extension picks.

nntrain convert runs/digits-1 digits.onnx
nntrain convert runs/digits-1 digits.tflite --int8
nntrain convert runs/digits-1 digits.c --train
nntrain convert model.ini model.safetensors --load weights.bin
"""

import argparse
from pathlib import Path

from nntrain import files
from nntrain.api.c_source import CReport, export_c
from nntrain.api.int8 import Int8Report, check_format, export_int8
from nntrain.cli.options import add_model_arguments, check_trained, open_model
from nntrain.errors import ConfigError, note

_HEADINGS = {"mae": "mean absolute error", "difference": "mean difference"}
_WORST_LAYERS = 3
_SETS = {"train": "training", "valid": "validation"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("output", type=Path, metavar="OUTPUT", help="the file to write")
    parser.add_argument(
        "--format", metavar="NAME", help="in place of the extension, such as ini_with_bin"
    )
    parser.add_argument(
        "--int8",
        action="store_true",
        help="quantize a .tflite, .onnx or .c file, and say what that costs",
    )
    parser.add_argument(
        "--integer-inputs",
        action="store_true",
        help="make an export take token numbers and other indices as integers",
    )
    parser.add_argument(
        "--merge", action="store_true", help="add LoRA adapters to their layers' weights"
    )
    add = parser.add_argument_group("for a .c file, which is written with its .h file").add_argument
    add("--train", action="store_true", help="add the functions that train, save and load")
    add("--raw", action="store_true", help="take 16-bit sound, a camera's bytes or a table's row")
    add("--max-classes", type=int, metavar="N", help="let the classifier grow to N classes")


def run(options: argparse.Namespace) -> None:
    is_c = (options.format or options.output.suffix[1:]).lower() == "c"
    if options.merge and (is_c or options.int8):
        raise ConfigError("merge into a .safetensors file first, and convert that")
    if is_c:
        if options.integer_inputs:
            raise ConfigError("--integer-inputs is for .onnx, .tflite and .ms files; leave it out")
        _write_c(options)
        return
    if options.train or options.raw or options.max_classes is not None:
        raise ConfigError("--train, --raw and --max-classes are for a .c file; name one")
    kind = (check_format if options.int8 else files.format_of)(options.output, options.format)
    model = open_model(options)
    if kind != "ini":
        check_trained(model)
    keys = {"template": options.template, "integer_inputs": options.integer_inputs}
    if options.int8:
        print(_table(report := export_int8(model, options.output, kind, **keys)))
        _note_layers(report)
    else:
        model.save(options.output, kind, merge=options.merge, **keys)
    note(f"saved {options.output}")


def _write_c(options: argparse.Namespace) -> None:
    check_trained(model := open_model(options))
    report = export_c(
        model,
        options.output,
        train=options.train,
        raw=options.raw,
        max_classes=options.max_classes,
        int8=options.int8,
    )
    print(
        f"flash          {report.flash:>13,} bytes of constants, and the code\n"
        f"RAM            {report.ram:>13,} bytes in the struct, and under 1 KB of stack\n"
        f"multiply-adds  {report.multiply_adds:>13,} in a prediction"
    )
    _note_layers(report)
    note(f"saved {options.output} and {options.output.with_suffix('.h')}")


def _note_layers(report: Int8Report | CReport) -> None:
    if worst := list((report.layer_errors or {}).items())[:_WORST_LAYERS]:
        listed = ", ".join(f"{name} {error:.2%}" for name, error in worst)
        note(f"these layers lose most, as a share of the outputs: {listed}")
    if report.float_layers:
        note(f"in float32, in whole or in part: {', '.join(report.float_layers)}")


def _table(report: Int8Report) -> str:
    metric, role = report.metric, _SETS.get(report.dataset, report.dataset)
    heading = f"{_HEADINGS.get(metric, metric)} on {report.samples:,} {role} samples"
    rows = [
        f"{name:<7} {size:>13,}  {score:{'.2%' if metric == 'accuracy' else '.4g'}}"
        for name, size, score in zip(("float32", "int8"), report.sizes, report.scores)
    ]
    return "\n".join([f"{'size in bytes':>21}  {heading}", *rows])
