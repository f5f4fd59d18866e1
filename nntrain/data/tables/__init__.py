"""Tables and sensor logs.

Every format has a `reader`, which gives named columns of cells: `grid` finds them in the rows of a
`csv_file` or a `workbook`, and `typed` has the formats that name their own. A `table` parses the
cells, by a `notation`. Training then fits a `layout`, which turns any table with those columns into
a model's `features`.
"""
