"""Tables and sensor logs.

A file passes through `csv_file` (rows of cells), `reader` (the header) and `table` (parsed cells).
Training then fits a `layout`, which turns any table with those columns into a model's `features`.
"""
