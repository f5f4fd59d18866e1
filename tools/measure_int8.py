"""Measure a model's size and accuracy in float32 and int8, in LiteRT and in ONNX Runtime.

    python tools/measure_int8.py [MODEL]

MODEL is a trained model; without one, models/fashion_mnist.ini is trained first. The status is 1 if
int8 loses more than one point of accuracy.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import nntrain


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path)
    path = parser.parse_args().model
    model = nntrain.Model(path or Path(__file__).parent.parent / "models/fashion_mnist.ini")
    if not path:
        model.compile()
        model.run()
    print("| File | float32 | int8 | Accuracy, float32 | Accuracy, int8 |\n" + "|---" * 5 + "|")
    losses = []
    with tempfile.TemporaryDirectory() as folder:
        for extension in (".tflite", ".onnx"):
            report = nntrain.export_int8(model, Path(folder, f"model{extension}"))
            sizes = [f"{size:,} bytes" for size in report.sizes]
            scores = [f"{score:.2%}" for score in report.scores]
            print(f"| `{extension}` | {' | '.join(sizes + scores)} |", flush=True)
            losses.append(report.scores[0] - report.scores[1])
    return int(max(losses) > 0.01)


if __name__ == "__main__":
    sys.exit(main())
