"""The default back end: a program becomes flat lists of NumPy calls, one list for each thread."""

from nntrain.backends.numpy.backend import NumpyBackend
