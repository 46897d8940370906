"""SQL to an operator tree, and the tree to the plan of its delta. Pure: no Spark and no I/O.

A query passes through `binding` (names), `rewrites`, and `stages` (what is stored). For each stage, one of the
`strategies` plans a refresh from the `rules` of the operators under it, and the `interpreter` runs that plan.
"""
