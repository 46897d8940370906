"""SQL to an operator tree, and the tree to the plan of its delta. Pure: no Spark and no I/O.

`lowering` makes Spark SQL of a query, and `binding` makes a `tree` of that. After the `rewrites`, the tree is cut
into `stages`, which are stored. For each stage, one of the `strategies` has the `planner` write a `plan` from the
`rules` of the operators under it, and the `interpreter` runs that plan.
"""
