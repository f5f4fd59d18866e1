"""Tables and sensor logs.

`sheet` finds the rows in a file, `cells` gives their text a meaning, and `table` stores the result.
`learning` makes a `layout` from the training rows, which turns any table into a model's `features`.
"""
