"""From a model with fake quantization to one that computes in integers.

`calibration` gives a float model its ranges. `conversion` then replaces fake quantization by the
ops of `integers`, from which the TFLite, ONNX and C writers all work. `losses` says what it costs.
"""
