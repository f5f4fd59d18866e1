"""What each op means: its results, its gradient, and its decomposition into the primitives.

The primitives are element-wise functions (`Map`, `Select`), copies (`Copy`, `Bitcast`, `Pad`,
`Concat`), reductions, matrix products, `Gather`, `ScatterAdd`, `Im2Col` with `Col2Im`, `Uniform`
and `Scan`. Import ops from their modules, so that a model loads only those that it uses.
"""
