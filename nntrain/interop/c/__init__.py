"""Stand-alone source: a `.c` and a `.h` file that predict, and train, with nothing else.

`export` writes the prediction and `training` the rest, into a `Unit`, which fills the files of
`templates/`. Before a graph is compiled (`compiling`), it gets the functions' parameters as its
inputs (`parameters`, `sensors`). `backends.c.portable` prints the programs.
"""
