"""SQL to an operator tree, and the tree to the plan of its delta. Pure: no Spark and no I/O.

`lowering` makes Spark SQL of a query, and `binding` makes a `tree` of that. After the `rewrites`, the tree is cut
into `stages`, which are stored. For each stage, one of the `strategies` has the `planner` write a `plan` from the
`rules` of the operators under it, and the `interpreter` runs that plan.

Terms used throughout:

- A *delta* is a change to a relation: rows with a weight of +1 if they came (were inserted) or -1 if they went (were
  deleted). An update is one of each. To *net* a delta is to cancel equal rows of opposite weight.
- A *frontier* is the source versions and the evaluation time that a stored table reflects.
- A *stage* is one stored table: the stream table itself, or an internal one that holds an operator's state.
- A *field* is a column under its name in a table. A `Column` is one under the planner's unique name.
"""
