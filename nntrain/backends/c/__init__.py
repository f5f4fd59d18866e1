"""Generated C: the native back end, and the generator that it shares with stand-alone source.

A graph's ops are decomposed and fused (`selection`, `fusion`). Each kernel is a few loop nests
(`kernels`, `nest`). Those are blocked and vectorized (`blocking`, `loops`, `registers`) as a typed
tree (`tree`), which is printed in one place (`printer`). `program` turns the phases into code that
calls the kernels.
"""

from nntrain.backends.c import kernels

__all__ = ["kernels"]  # Importing it registers the writers with `library`.
