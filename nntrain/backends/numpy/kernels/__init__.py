"""The kernels for the ops of `ops/NAME.py` are in `NAME.py` here, which is imported on demand."""
